"""ONNX's operators over whole sequences: Fourier transforms and recurrent layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tapedge.arrays import Array
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.form import Recurrent
from tapedge.graph.readers.layers import Layers
from tapedge.graph.readers.translate import first
from tapedge.graph.readers.values import Operand, computed, constant, integers

_GATES = {"GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
"""Where ONNX keeps each of the graph form's gates."""
_ACTIVATIONS = {"GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def fourier(
    net: Layers, kind: str, inputs: Sequence[Operand | None], options: Mapping[str, Any], opset: int
) -> Operand:
    """The transform of a real signal, with its real and imaginary parts on a last axis."""
    x, second, third, fourth = first(4, inputs)
    if not options.get("onesided", kind == "STFT") or options.get("inverse"):
        raise UnsupportedError("it is inverse or two-sided")
    if x.shape[-1] != 1 and (kind == "DFT" or len(x.shape) != 2):
        raise UnsupportedError("its input is complex")
    if kind == "DFT":
        given = options.get("axis", 1 if opset < 20 else -2) if third is None else integers(third)[0]
        axis = range(len(x.shape))[given]
        rows = computed(net.swap(net.squeeze(x, [-1]), axis, -1))
        size = x.shape[axis] if second is None else integers(second)[0]
        parts = [net.swap(part, axis, -1) for part in net.rfft(rows, size)]
    else:
        size = len(constant(third)) if fourth is None else integers(fourth)[0]
        if x.shape[0] != 1 or size > x.shape[1]:
            raise UnsupportedError("it takes a batch, or a frame longer than its input")
        taper = np.ones(size) if third is None else constant(third).reshape(size)
        parts = [net.expand(part, [0]) for part in net.fourier(computed(x), taper, size, integers(second)[0])]
    return net.concat([net.expand(part, [-1]) for part in parts], -1)


def recurrent(
    net: Layers, kind: str, inputs: Sequence[Operand | None], options: Mapping[str, Any]
) -> list[Operand]:
    """The state after every step, and after the last."""
    x, weights, own, biases, lengths, *states = first(8, inputs)
    directions = _REVERSED[options.get("direction", "forward")]
    x = net.swap(x, 0, 1) if options.get("layout") else x
    steps, batch, _ = x.shape
    usual = _ACTIVATIONS[kind] * len(directions)
    if options.get("activations", usual) != usual or "clip" in options or options.get("input_forget"):
        raise UnsupportedError("it has unusual activations, a clip or coupled gates")
    if kind == "GRU" and not options.get("linear_before_reset"):
        raise UnsupportedError("it resets the state before its weights")
    if batch != 1 or (lengths is not None and integers(lengths) != [steps]):
        raise UnsupportedError("it takes a batch, or stops early")
    if any(state is not None and constant(state).any() for state in states):
        raise UnsupportedError("it has peepholes, or starts from a state other than zeros")
    if len(directions) != weights.shape[0]:
        raise ModelError("its weights do not fit its direction")

    def gates(values: Array) -> Array:
        return values.reshape(len(_GATES[kind]), -1)[_GATES[kind]].reshape(values.shape).astype(np.float32)

    every, last = [], []
    for at, reverse in enumerate(directions):
        given, kept = np.split(np.zeros(2 * own.shape[1]) if biases is None else constant(biases)[at], 2)
        op = Recurrent("gru" if kind == "GRU" else "lstm", gates(constant(own)[at]), gates(kept), reverse)
        y = net.recurrent(computed(net.squeeze(x, [1])), gates(constant(weights)[at]), gates(given), op)
        every.append(net.expand(y, [1, 2]))
        last.append(net.gather(every[-1], 0, np.array(0 if reverse else -1)))
    outputs = [net.concat(every, 1), net.concat(last, 0)]
    if options.get("layout"):
        return [net.transpose(outputs[0], (2, 0, 1, 3)), net.swap(outputs[1], 0, 1)]
    return outputs
