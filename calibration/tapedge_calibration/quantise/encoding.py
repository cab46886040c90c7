"""Chooses how each channel is stored, so that every one of them fills the int8 range.

The formats allow a tensor only one scale and zero point. But a convolution or a scale and shift can give each
of its output channels any unit and offset, and the next one can take them out again, at no cost.
"""

from dataclasses import dataclass

import numpy as np

from tapedge.arrays import Array
from tapedge.graph import form
from tapedge.graph.form import KEEPS_QUANT, Graph, Quant, Tensor
from tapedge.graph.functions import activation_at
from tapedge.graph.interpreter import evaluate
from tapedge_calibration.quantise.precision import Int8Part
from tapedge_calibration.quantise.ranges import Ranges, across, finished_after
from tapedge_calibration.quantise.ties import Ties

ZERO_POINTS = np.arange(-128, 128)
FLAT = 1e-3
"""An activation counts as flat where it stays within this share of its range."""
LEAST_UNIT = 1e-6
LEAST_SCALE = 1e-12
MOST_GAIN = 8
"""Output steps for an input step of a scale and shift. More gains nothing, and outgrows 16-bit arithmetic."""
MOST_REFINEMENT = 100
"""Output steps for an input step of a sum or a hard-swish. LiteRT refuses or aborts not far beyond it."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """The float graph's value = the int8 graph's value * unit + offset, each of (channels,)."""

    quant: Quant
    unit: Array
    offset: Array

    @property
    def step(self) -> Array:
        return self.unit * self.quant.scale

    @property
    def limits(self) -> Array:
        """(2, channels): where it saturates."""
        return np.asarray((np.array([[-128], [127]]) - self.quant.zero_point) * self.step + self.offset)

    def encode(self, real: Array | float) -> Array:
        return np.asarray((real - self.offset) / self.unit)


def choose_encodings(graph: Graph, part: Int8Part, ranges: Ranges, quiet: bool) -> dict[Tensor, Encoding]:
    """`quiet` says that the taps are near silence for most of their length."""
    ties = Ties(part)
    needed = _needed(part, ranges, ties)
    offsets = _offsets(part, needed, ties)
    low, high = needed - offsets

    steps, zero_points, scales = np.zeros(len(low)), {}, np.ones(len(low))
    for group, lanes in ties.groups.items():
        zero_points[group], steps[lanes] = _best_zero_point(low[lanes], high[lanes], ties.plain[lanes])
        plain = steps[lanes] * ties.plain[lanes]
        scales[lanes] = max((plain if plain.any() else steps[lanes]).max(), LEAST_SCALE)

    def best_units() -> Array:
        units = np.full(len(steps), LEAST_UNIT)
        np.maximum.at(units, ties.family, steps / scales)
        return np.where(ties.plain, 1.0, units[ties.family])

    units = best_units()
    for lanes in ties.groups.values():
        scales[lanes] = np.float32(max((steps[lanes] / units[lanes]).max(), LEAST_SCALE))
    units = best_units()
    _coarsen_dead_outputs(part, ties, scales)
    if quiet and graph.input in part.inputs:
        _put_silence_on_steps(graph, part, ties, needed[0], units, scales, offsets)
    _make_gains_whole(part, ties, units, scales)
    return {
        tensor: Encoding(
            Quant(float(scales[lanes[0]]), zero_points[ties.group[tensor]]), units[lanes], offsets[lanes]
        )
        for tensor, lanes in ties.lanes.items()
    }


def _needed(part: Int8Part, ranges: Ranges, ties: Ties) -> Array:
    """(2, lanes): the values that some reader can tell apart, without what activations and max-pools drop."""
    needed = np.tile([[np.inf], [-np.inf]], len(ties.family))

    def need(tensor: Tensor, ends: Array) -> None:
        np.minimum.at(needed[0], ties.lanes[tensor], ends[0])
        np.maximum.at(needed[1], ties.lanes[tensor], ends[1])

    for tensor in part.outputs:
        need(tensor, ranges[tensor])
    for node in reversed(part.nodes):
        for x in () if isinstance(node.op, KEEPS_QUANT) else node.inputs:
            ends = ranges[x]
            if isinstance(op := node.op, form.Affine):
                kept = np.clip(needed[:, ties.lanes[node.output]], op.low, op.high)
                before = (kept - op.shift) / np.where(op.scale == 0, 1, op.scale)
                ends = np.clip(np.sort(before, axis=0), *ends)
            elif isinstance(op, form.Activation) and node.output not in part.outputs:
                ends = _sloping(op, ends)
            need(x, ends)
    return np.where(needed[0] <= needed[1], needed, 0.0)


def _sloping(op: form.Activation, ends: Array) -> Array:
    """(2, channels): `ends`, less the stretch at each over which the activation is flat."""
    grid = across(ends)
    values = activation_at(op, grid)
    first, last = ((np.abs(y - y[0]) > FLAT * np.ptp(y, axis=0)).argmax(0) for y in (values, values[::-1]))
    return np.sort(np.take_along_axis(grid, np.array([(first - 1).clip(0), -last.clip(1)]), 0), axis=0)


def _offsets(part: Int8Part, needed: Array, ties: Ties) -> Array:
    """(lanes,). A free lane is centred on zero; a sum or a mean inherits its inputs' offsets."""
    centres = np.where(ties.anchored, 0.0, needed[0] + (needed[1] - needed[0]) * 128 / 255)
    offsets = np.zeros(len(centres))
    for node in part.nodes:
        lanes = ties.lanes[node.output]
        if isinstance(node.op, form.Conv | form.Affine):
            offsets[lanes] = centres[lanes]
        elif isinstance(node.op, form.Add | form.AveragePool):
            offsets[lanes] = sum(offsets[ties.lanes[x]] for x in node.inputs)
    return offsets


def _best_zero_point(low: Array, high: Array, plain: Array) -> tuple[int, Array]:
    """The zero point that gives these lanes the finest steps, and those steps."""
    below, above = (np.maximum(room, 1e-9)[:, None] for room in (ZERO_POINTS + 128, 127 - ZERO_POINTS))
    steps = np.maximum(np.maximum(-low / below, high / above), 0)
    shared = np.where(plain, steps.max(axis=1, where=plain, initial=0, keepdims=True), steps)
    best = np.log(shared + LEAST_SCALE).sum(axis=1).argmin()
    return int(ZERO_POINTS[best]), steps[best]


def _coarsen_dead_outputs(part: Int8Part, ties: Ties, scales: Array) -> None:
    """An output that was zero on every tap has been given the least scale of all."""
    for node in part.nodes:
        if isinstance(op := node.op, form.Add) or (
            isinstance(op, form.Activation) and op.kind == "hard_swish"
        ):
            least = max(scales[ties.lanes[x][0]] for x in node.inputs) / MOST_REFINEMENT
            lanes = ties.groups[ties.group[node.output]]
            scales[lanes] = np.maximum(scales[lanes], np.float32(least))


def _put_silence_on_steps(
    graph: Graph, part: Int8Part, ties: Ties, lowest: Array, units: Array, scales: Array, offsets: Array
) -> None:
    """Stretches each convolution's steps until its answer to silence falls on one.

    Through a quiet tail that value would be rounded the same way every time, which no average removes.
    """
    int8, values = set(part.nodes), {graph.input: np.zeros((1, *graph.input.shape), np.float32)}
    for node, finished in finished_after(graph).items():
        values[node.output] = evaluate(node, [values[x] for x in node.inputs])
        if isinstance(node.op, form.Conv) and node.output.length > 1 and node in int8:
            lanes = ties.lanes[node.output]
            pivot = np.where(ties.anchored[lanes], 0, lowest[lanes])
            silence = values[node.output][0, :, node.output.length // 2]
            steps = np.abs(silence - pivot) / (units[lanes] * scales[lanes])
            free = ties.alone[lanes] & ~ties.plain[lanes] & (steps > 2) & (steps < 256)
            stretch = np.where(free, steps / np.floor(steps).clip(1), 1)
            units[lanes] *= stretch
            offsets[lanes] += (offsets[lanes] - pivot) * (stretch - 1)
        for tensor in finished:
            del values[tensor]


def _make_gains_whole(part: Int8Part, ties: Ties, units: Array, scales: Array) -> None:
    """Coarsens the output of each scale and shift until an input step is a whole number of output steps.

    Then it has nothing to round, which is worth more than the finer step.
    """
    for node in part.nodes:
        if isinstance(node.op, form.Affine):
            before, after = ties.lanes[node.inputs[0]], ties.lanes[node.output]
            gain = np.abs(node.op.scale) * units[before] * scales[before] / (units[after] * scales[after])
            whole = np.where(ties.alone[after], np.floor(gain + 0.01), gain)
            coarser = np.ones(len(units))
            factor = np.where((whole >= 1) & ~ties.plain[after], gain / np.clip(whole, 1, MOST_GAIN), 1)
            coarser[ties.family[after]] = 0
            np.maximum.at(coarser, ties.family[after], factor)
            units *= coarser[ties.family]
