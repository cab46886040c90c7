"""The DenseNet's block: plain PyTorch layers, and the same training pass on `dense_kernels` for a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from tapedge_training.networks import dense_kernels as kernels
from tapedge_training.networks.dense_kernels import CHUNK, GROWTH, MAX_LANES, WIDTH


class DenseBlock(nn.Module):
    """Layers that each put their output in front of their input; then batch norm, ReLU and an average pool.

    A `pool` of None is the whole length.
    """

    def __init__(self, channels: int, depth: int, pool: int | None) -> None:
        super().__init__()
        self.channels, self.pool = channels + depth * GROWTH, pool
        self.norms = [nn.BatchNorm2d(inputs) for inputs in range(channels, self.channels + 1, GROWTH)]
        self.convs = [
            nn.Conv2d(norm.num_features, GROWTH, (1, WIDTH), padding=(0, 1), bias=False)
            for norm in self.norms[:-1]
        ]
        self.layers = nn.ModuleList(
            nn.Sequential(norm, nn.ReLU(), conv) for norm, conv in zip(self.norms, self.convs, strict=False)
        )
        average = nn.AvgPool2d((1, pool)) if pool else nn.AdaptiveAvgPool2d(1)
        self.ending = nn.Sequential(self.norms[-1], nn.ReLU(), average)

    def forward(self, x: Tensor) -> Tensor:
        fits = x.shape[1:3] == (self.norms[0].num_features, 1) and x.shape[3] >= (self.pool or 1)
        if not (
            fits and x.is_cpu and all(n.training and n.weight.dtype == torch.float32 for n in self.norms)
        ):
            return self.layer_by_layer(x)
        weights = [weight for norm in self.norms for weight in (norm.weight, norm.bias)]
        pooled: Tensor = _Fused.apply(x, self, *weights, *(conv.weight for conv in self.convs))  # type: ignore[no-untyped-call]
        return pooled

    def layer_by_layer(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.cat([layer(x), x], 1)
        pooled: Tensor = self.ending(x)
        return pooled


class _Pass:
    """One batch on its way through a block and back. `dense_kernels` describes the layout."""

    def __init__(self, block: DenseBlock, x: Tensor) -> None:
        self.block = block
        self.taps, self.inputs, _, self.samples = x.shape
        self.pool = block.pool or self.samples
        self.length = -(-self.taps * (self.samples + 1) // CHUNK) * CHUNK
        # Margins for the convolution. An odd count of cache lines spreads the rows over the cache's sets.
        self.pitch = self.length + 3 * MAX_LANES
        self.rows = self._new_rows(block.channels, torch.nan)
        self._inside(self.rows)[-self.inputs :] = x[:, :, 0].transpose(0, 1)
        self.means, self.variances = torch.empty(2, block.channels)
        self.weights = [conv.weight[:, :, 0].transpose(0, 1).contiguous() for conv in block.convs]

    def _new_rows(self, channels: int, fill: float) -> Tensor:
        return torch.full((channels, self.pitch), fill)[:, MAX_LANES:]

    def _inside(self, rows: Tensor) -> Tensor:
        """A view as (channels, taps, samples)."""
        return rows.as_strided((len(rows), self.taps, self.samples), (self.pitch, self.samples + 1, 1))

    def _call(self, kernel: object, channels: int, *arrays: Tensor) -> None:
        sizes = channels, self.pitch, self.length, self.taps, self.samples + 1, self.pool
        kernels.compiled(kernel)(*(array.data_ptr() for array in arrays), *sizes)

    def forward(self) -> Tensor:
        rows, norms, fresh = self.rows, self.block.norms, self.inputs
        gaps = self._new_rows(1, torch.nan)
        self._inside(gaps).zero_()
        for index, norm in enumerate(norms):
            count = norm.num_features
            read = rows[-count:], norm.weight, norm.bias
            self._call(kernels.normalise, fresh, read[0], self.means[-count:], self.variances[-count:])
            if norm is not norms[-1]:
                self._call(kernels.grow, count, *read, self.weights[index], gaps, rows[-count - GROWTH :])
            fresh = GROWTH
        pooled = torch.empty(self.taps, 1, self.samples // self.pool, len(rows))
        self._call(kernels.pool, len(rows), *read, pooled)
        self._track_statistics()
        return pooled.div_(self.pool).permute(0, 3, 1, 2)

    def _track_statistics(self) -> None:
        values = self.taps * self.samples
        unbiased = self.variances * (values / max(values - 1, 1))
        for norm in self.block.norms:
            for name, seen in (("running_mean", self.means), ("running_var", unbiased)):
                getattr(norm, name).lerp_(seen[-norm.num_features :], norm.momentum or 0)

    def backward(self, pooled: Tensor) -> list[Tensor | None]:
        """The slopes of `_Fused`'s arguments."""
        rows, norms = self.rows, self.block.norms
        slopes, sums = self._new_rows(len(rows), 0.0), torch.zeros(len(norms), len(rows), 2, MAX_LANES)
        pooled = (pooled.float() / self.pool).permute(0, 2, 3, 1).contiguous()
        self._call(
            kernels.pool_back, len(rows), rows, norms[-1].weight, norms[-1].bias, pooled, slopes, sums[-1]
        )
        weight_slopes = [torch.empty_like(weights) for weights in self.weights]
        for index, norm in reversed(list(enumerate(norms[:-1]))):
            count, new = norm.num_features, slice(-norm.num_features - GROWTH, None)
            read, grown = (rows[-count:], norm.weight, norm.bias), slopes[new]
            self._call(kernels.normalise_back, GROWTH, rows[new], grown, self.variances[new])
            self._call(kernels.weigh_back, count, *read, grown, weight_slopes[index])
            self._call(
                kernels.grow_back, count, *read, self.weights[index], grown, slopes[-count:], sums[index]
            )
        given = slice(-self.inputs, None)
        self._call(kernels.normalise_back, self.inputs, rows[given], slopes[given], self.variances[given])
        totals = sums.sum(3).transpose(1, 2).contiguous()
        return [
            self._inside(slopes)[given]
            .transpose(0, 1)
            .unsqueeze(2)
            .contiguous(memory_format=torch.channels_last),
            None,
            *(total for index, norm in enumerate(norms) for total in totals[index, :, : norm.num_features]),
            *(slope.transpose(0, 1).unsqueeze(2) for slope in weight_slopes),
        ]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, block: DenseBlock, *_weights: Tensor) -> Tensor:
        context.batch = batch = _Pass(block, x)
        return batch.forward()

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(context.batch.backward(slopes[0]))
