"""A spectrum, which takes several of TFLite's operators."""

from math import gcd, prod

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tapedge.graph import form
from tapedge_export.tflite.builder import LiteTensor
from tapedge_export.tflite.operators import Operators


def spectrum(operators: Operators, op: form.Spectrum, x: LiteTensor) -> LiteTensor:
    """(frames, 1, bins), in the way of `tf.signal.stft`: frames are gathered from blocks of samples."""
    width, length = len(op.taper), prod(x.shape)
    (count,) = op.window.sizes_after(length)
    if (used := (count - 1) * op.hop + width) < length:
        x = operators.slice(operators.reshaped(x, (1, length)), range(used))
    if count > 1 and op.hop != width:
        block = gcd(width, op.hop)
        blocks = np.arange(count)[:, None] * (op.hop // block) + np.arange(width // block)
        x = operators.gather(operators.reshaped(x, (used // block, block)), blocks, 0)
    x = operators.reshaped(x, (count, 1, width))
    if (op.taper != 1).any():
        x = operators.emit("MUL", [x, op.taper], x.shape, None, schema.MulOptionsT())
    x = operators.pad(x, [(0, 0), (0, 0), (0, op.size - width)])
    shape = count, 1, op.size // 2 + 1
    x = operators.emit("RFFT2D", [x, np.array([1, op.size], np.int32)], shape, None)
    return operators.emit("SQUARE", [operators.emit("COMPLEX_ABS", [x], shape, None)], shape, None)
