"""Random chains of moves and layers over tensors of up to five axes, against NumPy."""

import numpy as np
import pytest
from scipy.signal import correlate
from scipy.special import softmax

from support.random_graphs import assert_same
from tapedge.graph import interpreter
from tapedge.graph.readers.layers import Layers, Sliding


def step(net, x, values, rng):
    """One random operator, as the reader does it and as NumPy does."""
    rank, axis = values.ndim, int(rng.integers(values.ndim))
    size, some = values.shape[axis], np.flatnonzero(rng.random(rank) < 0.5).tolist()
    match rng.integers(15):
        case 0 | 1 | 2:
            order = rng.permutation(rank).tolist()
            return net.transpose(x, order), values.transpose(order)
        case 3 | 4:
            shape, left = [], values.size
            for _ in range(rng.integers(5)):
                shape.append(int(rng.choice([n for n in range(1, 7) if left % n == 0])))
                left //= shape[-1]
            return net.reshape(x, (*shape, left)), values.reshape(*shape, left)
        case 5:
            part = slice(int(rng.integers(size)), None, int(rng.choice([1, 1, 2, -1])))
            return net.slice(x, axis, part), values.take(range(size)[part], axis)
        case 6:
            amounts, mode = np.zeros((rank, 2), int), str(rng.choice(["constant", "constant", "reflect"]))
            amounts[axis] = rng.integers(0, 3, 2)
            return net.pad(x, axis, *amounts[axis].tolist(), mode), np.pad(values, amounts, mode)
        case 7:
            parts = [net.affine(x, 2.0), np.ones_like(values), net.slice(x, axis, slice(1))]
            return net.concat(parts, axis), np.concatenate(
                [2 * values, parts[1], values.take([0], axis)], axis
            )
        case 8:
            scale = rng.normal(size=[values.shape[at] if at in some else 1 for at in range(rank)])
            return net.affine(x, scale), values * scale
        case 9:
            kind = str(rng.choice(["mean", "sum", "max", "min"]))
            reduced = getattr(values, kind)(tuple(some), keepdims=True)
            return net.arithmetic(
                "subtract", net.reduce(x, some, True, kind), net.affine(x, 0.5)
            ), reduced - values / 2
        case 10:
            other = net.reshape(net.transpose(x, range(rank)[::-1]), values.shape)
            return net.arithmetic("add", x, other), values + values.T.reshape(values.shape)
        case 11:
            return net.softmax(x, axis), softmax(values, axis)
        case 12:
            matrix = rng.normal(size=(values.shape[-1], 3))
            return net.matmul(x, matrix), values @ matrix
    if rank not in (3, 4):
        return net.expand(x, [axis]) if rank < 3 else x, np.expand_dims(values, axis) if rank < 3 else values
    kernel = [min(n, 2) for n in values.shape[2:]]
    weights, ones, pads = (
        rng.normal(size=(2, values.shape[1], *kernel)),
        [1] * (rank - 2),
        [(1, 0)] * (rank - 2),
    )
    padded = np.pad(values, [(0, 0), (0, 0), *pads])
    expected = np.concatenate([correlate(padded, own[None], "valid", "direct") for own in weights], 1)
    return net.conv(x, weights, None, Sliding(kernel, ones, ones, pads, False)), expected


@pytest.mark.parametrize("seed", range(4))
def test_any_chain_means_what_it_means_in_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        given = values = rng.normal(size=rng.choice([1, 1, 2, 3, 4, 6], rng.integers(1, 5))).astype("f")
        net = Layers(given.shape, None, rng.random() < 0.5)
        x = net.input
        for _ in range(6):
            x, values = step(net, x, values, rng)
            assert x.shape == values.shape
        assert_same(interpreter.run(net.finished(x), given)[0], values.ravel(), exact=False)
