"""Builds the int8 graph node by node, and runs the taps through both graphs as it goes."""

from dataclasses import replace

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError
from tapedge.graph import form
from tapedge.graph.arithmetic import stored
from tapedge.graph.form import Affine, Graph, Node, Quant, Tensor
from tapedge.graph.interpreter import evaluate
from tapedge.graph.rewrite import rewrite
from tapedge_calibration.quantise.encoding import Encoding, choose_encodings
from tapedge_calibration.quantise.ranges import clipped, finished_after, measure_ranges, unclipped
from tapedge_calibration.quantise.sample import choose_sample
from tapedge_calibration.quantise.weights import fit_weights


class Conversion:
    """`graph` is the int8 twin of the float `source`, and `twins` pairs their tensors.

    `trimmed` is the share of the taps, the loudest ones, that are left to saturate.
    """

    def __init__(self, graph: Graph, inputs: Array, trimmed: float = 0.0) -> None:
        if any(node.output.quant for node in graph.nodes):
            raise ModelError("The model is already int8; export its float original.")
        self.source = graph = rewrite(graph)
        sample = choose_sample(graph, inputs, trimmed)
        with np.errstate(over="ignore", invalid="ignore"):
            ranges = measure_ranges(graph, sample)
        self.encodings = choose_encodings(graph, ranges, sample.quiet)
        self._nodes: list[Node] = []
        self._values: dict[Tensor, list[Array]] = {graph.input: sample.batches}

        self.twins = {graph.input: self._recode(graph.input, self.encodings[graph.input].quant)}
        for node, finished in finished_after(graph).items():
            first, sums = len(self._nodes), self._run(unclipped(node))
            self._values[node.output] = [clipped(node, batch) for batch in sums]
            self.twins[node.output] = self._convert(node, [self.twins[x] for x in node.inputs], sums)
            between = [part.output for part in self._nodes[first:-1]]
            for tensor in (*finished, *(self.twins[x] for x in finished), *between):
                del self._values[tensor]
        output = self._recode(self.twins[graph.output], None)
        self.graph = Graph(graph.input, tuple(self._nodes), output)

    def _convert(self, node: Node, inputs: list[Tensor], sums: list[Array]) -> Tensor:
        op, name = node.op, node.output.name
        before, after = self.encodings[node.inputs[0]], self.encodings[node.output]
        match op:
            case form.Softmax() | form.LogSoftmax() | form.Curve("sigmoid") if (
                node.output is self.source.output
            ):
                return self._add(op, [self._recode(inputs[0], None)], name, None)
            case form.Softmax() | form.LogSoftmax():
                return self._recode(self._add(op, [self._recode(inputs[0], None)], name, None), after.quant)
            case form.Affine():
                return self._add(_affine_between(op, before, after), inputs, name, after.quant)
            case form.Conv() | form.Add() | form.Mul():
                # Only a bound at zero is the same for all channels in their new units.
                clip = _affine_between(
                    Affine.of(node.output.channels, low=op.low, high=op.high), after, after
                )
                op = replace(op, low=0 if op.low == 0 else -np.inf, high=0 if op.high == 0 else np.inf)
                if isinstance(op, form.Conv):
                    op = self._fit(op, inputs[0], before, after, sums)
                x = self._add(op, inputs, name, after.quant)
                enforced = clip.scale.all() and (clip.low <= op.low).all() and (clip.high >= op.high).all()
                return x if enforced else self._add(clip, [x], name, after.quant)
        return self._add(op, inputs, name, after.quant)

    def _fit(
        self, op: form.Conv, x: Tensor, before: Encoding, after: Encoding, sums: list[Array]
    ) -> form.Conv:
        steps = before.step.reshape(op.groups, -1, 1).repeat(len(op.weights) // op.groups, axis=0)
        in_steps = replace(op, weights=op.weights * steps / after.step[:, None, None])
        step, offset = (part.astype(np.float32)[:, None] for part in (after.step, after.offset))
        inputs = [batch.astype(np.int16) - before.quant.zero_point for batch in self._values[x]]
        weights, gains, bias = fit_weights(in_steps, inputs, [(batch - offset) / step for batch in sums])
        scales = (gains * after.quant.scale / before.quant.scale).astype(np.float32)
        return replace(op, weights=weights, bias=bias, weight_scales=scales)

    def _recode(self, x: Tensor, quant: Quant | None) -> Tensor:
        """Quantise or dequantise."""
        return x if x.quant == quant else self._add(Affine.of(x.channels), [x], x.name, quant)

    def _add(self, op: form.Op, inputs: list[Tensor], name: str, quant: Quant | None) -> Tensor:
        node = form.apply(op, inputs, name, quant)
        self._nodes.append(node)
        self._values[node.output] = self._run(node)
        return node.output

    def _run(self, node: Node) -> list[Array]:
        return [evaluate(node, batch) for batch in zip(*(self._values[x] for x in node.inputs), strict=True)]


def _affine_between(op: Affine, before: Encoding, after: Encoding) -> Affine:
    """`op` from one encoding to another, in a form that is cheap and the same in every runtime."""
    quant = after.quant
    scale, shift = op.scale * before.unit / after.unit, after.encode(op.scale * before.offset + op.shift)
    low, high = after.encode(np.array([op.low, op.high]))
    reach = np.sort(after.encode(before.limits * op.scale + op.shift), axis=0)
    ends = stored(np.clip(reach, low, high), quant)

    # With a whole gain every value would round the same way, so round the shift once instead.
    gain = scale * before.quant.scale / quant.scale
    shift = np.where(np.abs(gain - np.rint(gain)) < 1e-4, np.rint(shift / quant.scale) * quant.scale, shift)
    constant = ends[0] == ends[1]
    scale, shift = (
        np.where(constant, 0, scale),
        np.where(constant, (ends[0] - quant.zero_point) * quant.scale, shift),
    )

    # Saturation, of the input or the output, enforces most bounds already.
    idle = ((ends == stored(reach, quant)) | constant).all(axis=1)
    low = -np.inf if idle[0] and low.any() else low
    high = np.inf if idle[1] and high.any() else high
    return Affine.of(len(scale), scale, shift, low, high)
