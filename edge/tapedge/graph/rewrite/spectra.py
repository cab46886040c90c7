"""Finds the power spectrum that a file spells out as frames, a Fourier transform, squares and a sum.

Exporters put all manner of reshapes and slices between those steps. So the rules do not match patterns: they
follow each value back to where it came from.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.graph import form
from tapedge.graph.draft import Draft
from tapedge.graph.form import Conv, Node, Spectrum, Tensor, Window
from tapedge.graph.interpreter import evaluate, windows

MOST_STEPS = 24
MOST_VALUES = 1 << 22
TOLERANCE = 1e-4
"""How far, as a share of the largest, a convolution's weights may be from a Fourier basis."""
_MOVES = (form.Concat, form.Pad, form.Slice, form.Take, form.Reshape, form.Transpose)


@dataclass(frozen=True, eq=False)
class FourierPart(Spectrum):
    """The real or the imaginary part in place of the power. It lasts only until the rewrites end."""

    imaginary: bool = False


@dataclass(frozen=True, eq=False)
class _Origin:
    """Some values are `gains` times those at the flat `places` of `tensor`, or times their squares."""

    tensor: Tensor
    places: Array
    gains: Array
    squared: bool = False


def _origins(draft: Draft, tensor: Tensor, places: Array) -> Iterator[_Origin]:
    """Ever further back, for as long as the values come from one float tensor. Padding has a gain of 0."""
    at = _Origin(tensor, places, np.ones(places.shape))
    for _ in range(MOST_STEPS):
        yield at
        node = draft.nodes.get(at.tensor)
        if not node or any(x.quant for x in node.inputs) or sum(x.size for x in node.inputs) > MOST_VALUES:
            return
        op, source = node.op, node.inputs[0]
        draft.spend(4 * (at.places.size + sum(x.size for x in node.inputs)))
        if isinstance(op, _MOVES):
            starts = np.cumsum([1, *(x.size for x in node.inputs)])
            labels = [
                np.arange(x.size).reshape(1, *x.shape) + n for x, n in zip(node.inputs, starts, strict=False)
            ]
            found = evaluate(node, labels).ravel()[at.places]
            gains = at.gains * (found > 0)
            parts = np.unique(starts.searchsorted(found[gains != 0], "right") - 1)
            if len(parts) != 1:
                return
            at = _Origin(node.inputs[parts[0]], (found - starts[parts[0]]) * (gains != 0), gains, at.squared)
        elif isinstance(op, form.Affine) and not op.shift.any() and np.isneginf([op.low, -op.high]).all():
            scales = op.scale[at.places // source.length].astype(np.float64)
            at = replace(at, tensor=source, gains=at.gains * scales ** (1 + at.squared))
        elif op == form.Mul() and source is node.inputs[1] and not at.squared:
            at = replace(at, tensor=source, squared=True)
        else:
            return


def frames_into_spectrum(draft: Draft, node: Node) -> Tensor | None:
    """Frames that were cut, tapered and padded beforehand are taken from the signal itself."""
    op, (x,) = node.op, node.inputs
    if not isinstance(op, Spectrum) or max(node.output.length * len(op.taper), x.size) > MOST_VALUES:
        return None
    frames = windows(np.arange(x.size)[None, None], op.window, 0)[0, 0]
    for at in reversed(list(_origins(draft, x, frames))[1:]):
        taper = at.gains[0] * op.taper
        if (
            at.squared
            or (at.gains * op.taper != taper).any()
            or not taper.any()
            or np.abs(taper).max() > 1e30
        ):
            continue
        used = np.flatnonzero(taper)
        starts = at.places[:, used] - used
        start, hop = int(starts[0, 0]), int(starts[1, 0] - starts[0, 0]) if len(frames) > 1 else 1
        end = start + (len(frames) - 1) * hop + used[-1] + 1
        if start < 0 or hop < 1 or (starts != start + hop * np.arange(len(frames))[:, None]).any():
            continue
        kept = (range(1), range(start, end))
        if _cuts(draft, x, at.tensor):
            return None
        signal = draft.add(form.Reshape(1, at.tensor.size), [at.tensor], x.name)
        signal = draft.add(form.Slice(*kept), [signal], x.name)
        return draft.in_place_of(
            node, replace(op, taper=taper[: used[-1] + 1].astype(np.float32), hop=hop), [signal]
        )
    return None


def _cuts(draft: Draft, tensor: Tensor, source: Tensor) -> bool:
    """Whether `tensor` is `source` only reshaped and then cropped, which is as plain as a signal gets."""
    for kind in (form.Slice, form.Reshape):
        if tensor is not source and tensor in draft.nodes and isinstance(draft.nodes[tensor].op, kind):
            tensor = draft.nodes[tensor].inputs[0]
    return tensor is source


def squares_as_spectrum(draft: Draft, node: Node) -> Tensor | None:
    """The sum of the squares of the real and the imaginary part of each bin."""
    x, other = node.inputs
    if node.op != form.Add() or x.quant or x.shape != other.shape or not _follows_square(draft, x):
        return None
    a, b = ([*_origins(draft, term, np.arange(x.size))][-1] for term in node.inputs)
    gain, frames = a.gains[0], a.tensor.length
    alike = (
        a.squared and b.squared and 0 < gain < 1e30 and (a.gains == gain).all() and (b.gains == gain).all()
    )
    if not alike or b.tensor.length != frames or len(a.places) % frames:
        return None
    places = np.stack([a.places, b.places])
    for transposed in (False, True):
        grid = places.reshape(2, frames, -1).swapaxes(1, 2) if transposed else places.reshape(2, -1, frames)
        rows = grid[..., 0] // frames
        if (grid == rows[..., None] * frames + np.arange(frames)).all():
            break
    else:
        return None
    power = _power(draft, draft.nodes.get(a.tensor), draft.nodes.get(b.tensor), rows)
    if not power:
        return None
    name = node.output.name
    power = draft.add(form.Affine.of(power.channels, gain), [power], name)
    power = draft.add(form.Transpose(), [power], name) if transposed else power
    return draft.in_place_of(node, form.Reshape(*node.output.shape), [power])


def _follows_square(draft: Draft, tensor: Tensor) -> bool:
    """A quick look, which spares the sums of ordinary networks the tracing."""
    if tensor.size > MOST_VALUES:
        return False
    for _ in range(MOST_STEPS):
        if (node := draft.nodes.get(tensor)) is None or not isinstance(node.op, (*_MOVES, form.Affine)):
            break
        tensor = node.inputs[0]
    return bool(node and node.op == form.Mul() and node.inputs[0] is node.inputs[1])


def _power(draft: Draft, first: Node | None, second: Node | None, rows: Array) -> Tensor | None:
    """(pairs, frames), if these (2, pairs) rows of the two nodes are the two parts of bins of a spectrum."""
    if not first or not second or first.inputs != second.inputs:
        return None
    a, b, (signal,), name = first.op, second.op, first.inputs[:1], first.output.name
    if isinstance(a, FourierPart) and isinstance(b, FourierPart):
        same = np.array_equal(a.taper, b.taper) and (a.size, a.hop) == (b.size, b.hop)
        if not same or a.imaginary == b.imaginary or (rows[0] != rows[1]).any():
            return None
        spectrum, bins = Spectrum(a.taper, a.size, a.hop), rows[0]
    elif isinstance(a, Conv) and isinstance(b, Conv) and signal.channels == 1 and a.window == b.window:
        plain = all(not op.bias.any() and (op.low, op.high) == (-np.inf, np.inf) for op in (a, b))
        if signal.quant or not plain or a.window.down or a.window.dilation > 1:
            return None
        draft.spend(16 * rows.size * a.window.width)
        if (basis := _basis(a.weights[rows[0], 0] + 1j * b.weights[rows[1], 0].astype(np.float64))) is None:
            return None
        spectrum, bins = Spectrum(*basis[:2], a.window.stride), basis[2]
        signal = draft.add(form.Pad(time=a.window.pad), [signal], name)
    else:
        return None
    power = draft.add(spectrum, [signal], name)
    if (np.diff(bins) == 1).all():
        return draft.add(form.Slice(range(bins[0], bins[-1] + 1), range(power.length)), [power], name)
    return draft.add(form.Take(bins), [power], name)


def _basis(waves: Array) -> tuple[Floats, int, Array] | None:
    """(taper, size, bins), if each row is one taper times a complex wave, and an FFT is the cheaper way."""
    count, width = waves.shape
    taper, turns = np.abs(waves).mean(0), np.angle(np.vecdot(waves[:, :-1], waves[:, 1:])) / (2 * np.pi)
    for size in (1 << (width - 1).bit_length() + more for more in range(3)):
        if not 2 <= size <= form.MAX_SPECTRUM_SIZE or count * width < size * size.bit_length():
            break
        bins = np.rint(turns * size).astype(int)
        unwound = waves * np.exp(-2j * np.pi / size * (bins[:, None] * np.arange(width) % size))
        phases = np.exp(1j * np.angle(unwound.sum(1, keepdims=True)))
        if np.abs(unwound - phases * taper).max() < TOLERANCE * taper.max() < 1e30:
            return taper.astype(np.float32), size, np.abs(bins)
    return None


def fourier_conv(draft: Draft, op: FourierPart) -> Conv:
    """The convolution that gives the same part, for any size."""
    bins, width = op.size // 2 + 1, len(op.taper)
    draft.spend(16 * bins * width)
    angles = -2 * np.pi / op.size * (np.outer(np.arange(bins), np.arange(width)) % op.size)
    weights = (np.sin(angles) if op.imaginary else np.cos(angles)) * op.taper
    return Conv(weights[:, None].astype(np.float32), np.zeros(bins, np.float32), Window(width, op.hop))


def part_as_conv(draft: Draft, node: Node) -> Tensor | None:
    """What is left needs the phase too."""
    return (
        draft.in_place_of(node, fourier_conv(draft, node.op), node.inputs)
        if isinstance(node.op, FourierPart)
        else None
    )
