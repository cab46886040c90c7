"""Builds the int8 graph node by node, and runs the taps through both graphs as it goes."""

from collections.abc import Collection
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
from tapedge_calibration.quantise.precision import int8_part
from tapedge_calibration.quantise.ranges import clipped, finished_after, measure_ranges, unclipped
from tapedge_calibration.quantise.sample import choose_sample
from tapedge_calibration.quantise.weights import fit_weights


class Conversion:
    """`graph` is the twin of the float `source` with its `part` in int8, and `twins` pairs their tensors.

    `trimmed` is the share of the taps, the loudest ones, that are left to saturate. `spoiled` holds the
    numbers of nodes of `source` to leave in float.
    """

    def __init__(
        self, graph: Graph, inputs: Array, trimmed: float = 0.0, spoiled: Collection[int] = ()
    ) -> None:
        if any(node.output.quant for node in graph.nodes):
            raise ModelError("The model is already int8; export its float original.")
        self.source = graph = rewrite(graph)
        self.part = int8_part(graph, {graph.nodes[number] for number in spoiled})
        sample = choose_sample(graph, inputs, trimmed)
        self.peaks_vary = bool(sample.louder)
        self.twins = {graph.input: graph.input}
        self._nodes: list[Node] = []
        self._values: dict[Tensor, list[Array]] = {graph.input: sample.batches}
        self._recoded: dict[Tensor, Tensor] = {}
        with np.errstate(all="ignore"):
            ranges = measure_ranges(graph, self.part, sample)
            self.encodings = choose_encodings(graph, self.part, ranges, sample.quiet) if ranges else {}
            self._convert_all()
        outputs = {name: self._twin(x, None) for name, x in graph.outputs.items()}
        self.graph = Graph(graph.input, self._nodes, outputs)

    def _convert_all(self) -> None:
        int8, live = set(self.part.nodes), {self.source.input}
        for node, finished in finished_after(self.source).items():
            sums = self._run(unclipped(node))
            self._values[node.output] = [clipped(node, batch) for batch in sums]
            inputs = [self._twin(x, self.encodings[x].quant if node in int8 else None) for x in node.inputs]
            self.twins[node.output] = (
                self._convert(node, inputs, sums)
                if node in int8
                else self._add(node.op, inputs, node.output.name, None)
            )
            live = (live | {node.output}) - set(finished)
            kept = {y for x in live for y in (x, self.twins[x], self._recoded.get(x, x))}
            self._values = {tensor: self._values[tensor] for tensor in kept}

    def _convert(self, node: Node, inputs: list[Tensor], sums: list[Array]) -> Tensor:
        op, name = node.op, node.output.name
        before, after = self.encodings[node.inputs[0]], self.encodings[node.output]
        match op:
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

    def _twin(self, tensor: Tensor, quant: Quant | None) -> Tensor:
        """Quantised or dequantised if need be, once for all its readers."""
        x = self.twins[tensor]
        if x.quant != quant and tensor not in self._recoded:
            self._recoded[tensor] = self._add(Affine.of(x.channels), [x], x.name, quant)
        return x if x.quant == quant else self._recoded[tensor]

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
