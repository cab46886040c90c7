import numpy as np

from tapedge.graph import form, interpreter
from tapedge.graph.form import Quant, Tensor, Window
from tapedge.graph.rewrite.folding import SteppedConv, stored_conv


def test_a_dead_channel_with_a_huge_bias_keeps_its_layer_in_int8():
    weights = np.array([0.5, 0, 0, 0], np.float32).reshape(4, 1, 1)
    real = SteppedConv(weights, np.array([0, -1e7, 1e7, 0.3]), Window(1), steps=np.full(4, 0.5))
    quant = Quant(0.1, 0)
    node = form.apply(stored_conv(real, quant, quant), [Tensor("x", 1, 1, quant)], "y", quant)
    assert interpreter.evaluate(node, [np.full((1, 1, 1), 20, np.int8)]).ravel().tolist() == [
        10,
        -128,
        127,
        3,
    ]
