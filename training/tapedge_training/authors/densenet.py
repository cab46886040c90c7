"""The coin-tap authors' trained DenseNets, as ours."""

from pathlib import Path

import torch

from tapedge.card.form import Card
from tapedge.errors import ModelError
from tapedge_training.authors.checkpoint import read_checkpoint
from tapedge_training.authors.data import CLASSES
from tapedge_training.networks.architectures import Network, build_network


def authors_card() -> Card:
    """How the authors' networks are fed, and what their outputs mean."""
    return Card(classes=CLASSES, sound=CLASSES[:1], scaling="standard", level=0.21856873)


def _learnt(name: str) -> bool:
    return not name.endswith("num_batches_tracked")


def load_authors_densenet(path: Path) -> Network:
    """The network in a `checkpoint*.pkl` of github.com/PPhub-hy/torch-tapnet, in evaluation mode."""
    arrays = [array for name, array in read_checkpoint(path).items() if _learnt(name)]
    network = build_network("densenet", arrays[-1].size if arrays else 1).eval()
    tensors = [
        tensor.squeeze(2) if tensor.ndim == 4 else tensor
        for name, tensor in network.state_dict().items()
        if _learnt(name)
    ]
    if [array.shape for array in arrays] != [tensor.shape for tensor in tensors]:
        raise ModelError(f"{path} does not hold the coin-tap paper's DenseNet; export it as ONNX instead.")
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.copy_(torch.tensor(array))
    return network
