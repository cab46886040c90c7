"""ResNet-18 and MobileNetV2 with timm's ImageNet weights, which are fetched from Hugging Face.

Each is laid out from the names of its weights, so neither timm nor torchvision need be installed.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Pretrained(nn.Module):
    def __init__(self, repository: str) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        super().__init__()
        self.weights = load_file(hf_hub_download(repository, "model.safetensors"))

    def layer(self, x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        """A convolution with its batch norm folded in."""
        kernel = self.weights[f"{conv}.weight"]
        gain, shift, mean, variance = (
            self.weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gain / torch.sqrt(variance + 1e-5)
        pad, groups = kernel.shape[2] // 2, int(x.shape[1]) // kernel.shape[1]
        return functional.conv2d(
            x, kernel * gain[:, None, None, None], shift - mean * gain, stride, pad, groups=groups
        )

    def classify(self, x: Tensor, name: str) -> Tensor:
        pooled = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(pooled, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])


class ResNet18(_Pretrained):
    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
            halves = f"{block}.downsample.0.weight" in self.weights
            y = self.layer(x, f"{block}.conv1", f"{block}.bn1", 1 + halves).relu()
            y = self.layer(y, f"{block}.conv2", f"{block}.bn2")
            if halves:
                x = self.layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
            x = (y + x).relu()
        return self.classify(x, "fc")


class MobileNetV2(_Pretrained):
    STAGES = ((2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1))
    """Blocks, and the stride of the first."""

    def forward(self, x: Tensor) -> Tensor:
        relu6 = functional.relu6
        x = relu6(self.layer(x, "conv_stem", "bn1", 2))
        x = relu6(self.layer(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
        x = self.layer(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2")
        for stage, (count, stride) in enumerate(self.STAGES, 1):
            for number in range(count):
                block = f"blocks.{stage}.{number}"
                y = relu6(self.layer(x, f"{block}.conv_pw", f"{block}.bn1"))
                y = relu6(self.layer(y, f"{block}.conv_dw", f"{block}.bn2", 1 if number else stride))
                y = self.layer(y, f"{block}.conv_pwl", f"{block}.bn3")
                x = y + x if number else y
        return self.classify(relu6(self.layer(x, "conv_head", "bn2")), "classifier")


NETWORKS = {"timm/resnet18.a1_in1k": ResNet18, "timm/mobilenetv2_100.ra_in1k": MobileNetV2}
