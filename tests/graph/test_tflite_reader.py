"""Single TFLite operators against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from support.stock import EXPORTED, both_answers, kinds
from tapedge.errors import UnsupportedError
from tapedge.graph.form import Quant
from tapedge.graph.formats.tflite import pack
from tapedge.graph.read import read_graph
from tapedge_export.tflite.builder import FileBuilder

SHAPE = (1, 1, 11, 4)
BEFORE, AFTER = Quant(0.02, -7), Quant(0.0317, -40)
SAME, RELU, RELU6 = (
    schema.Padding.SAME,
    schema.ActivationFunctionType.RELU,
    schema.ActivationFunctionType.RELU6,
)
RNG = np.random.default_rng(0)


def weights(*shape, axis=0):
    return RNG.integers(-127, 128, shape, np.int8), RNG.uniform(0.002, 0.004, shape[axis]), 0, axis


def biased(kernel):
    return [kernel, (RNG.integers(-9000, 9000, len(kernel[1]), np.int32), kernel[1] * BEFORE.scale)]


def ints(*values):
    return (np.array(values, np.int32),)


def single(kind, constants, options, shape, quant):
    """One int8 operator on an int8 input. None among `constants` is the input again."""
    file = FileBuilder()
    x, y = file.value("x", SHAPE, BEFORE), file.value("y", shape, quant)
    file.operator(kind, 1, [x.index, *(file.constant(*c) if c else x.index for c in constants)], y, options)
    return file.finish(x, {"y": y})


PER_CHANNEL = RNG.integers(-128, 128, 4, np.int8), np.array([0.01]), 30
POOL = schema.Pool2DOptionsT(SAME, 2, 1, 4, 1)


@pytest.mark.parametrize(
    "operator",
    [
        (
            "CONV_2D",
            biased(weights(5, 1, 4, 4)),
            schema.Conv2DOptionsT(SAME, 2, 1, RELU6),
            (1, 1, 6, 5),
            AFTER,
        ),
        (
            "CONV_2D",
            biased(weights(6, 1, 3, 2)),
            schema.Conv2DOptionsT(SAME, 1, 1, 0, 2),
            (1, 1, 11, 6),
            AFTER,
        ),
        (
            "DEPTHWISE_CONV_2D",
            biased(weights(1, 1, 3, 8, axis=3)),
            schema.DepthwiseConv2DOptionsT(SAME, 1, 1, 2),
            (1, 1, 11, 8),
            AFTER,
        ),
        (
            "DEPTHWISE_CONV_2D",
            biased(weights(1, 1, 1, 4, axis=3)),
            schema.DepthwiseConv2DOptionsT(SAME, 1, 1, 1, RELU),
            SHAPE,
            AFTER,
        ),
        ("CONV_2D", biased(weights(5, 3, 3, 4)), schema.Conv2DOptionsT(SAME, 1, 1), (1, 1, 11, 5), AFTER),
        (
            "MIRROR_PAD",
            [ints((0, 0), (0, 0), (2, 1), (1, 0))],
            schema.MirrorPadOptionsT(1),
            (1, 1, 14, 5),
            BEFORE,
        ),
        ("FULLY_CONNECTED", biased(weights(5, 44)), schema.FullyConnectedOptionsT(), (1, 5), AFTER),
        ("FULLY_CONNECTED", biased(weights(5, 4)), schema.FullyConnectedOptionsT(RELU), (11, 5), AFTER),
        ("MUL", [PER_CHANNEL], schema.MulOptionsT(), SHAPE, AFTER),
        ("ADD", [PER_CHANNEL], schema.AddOptionsT(RELU), SHAPE, AFTER),
        ("SUB", [PER_CHANNEL], schema.SubOptionsT(), SHAPE, AFTER),
        ("ADD", [None], schema.AddOptionsT(), SHAPE, AFTER),
        ("RELU6", [], None, SHAPE, AFTER),
        ("LEAKY_RELU", [], schema.LeakyReluOptionsT(0.3), SHAPE, AFTER),
        ("MUL", [None], schema.MulOptionsT(), SHAPE, AFTER),
        ("ABS", [], None, SHAPE, AFTER),
        ("ELU", [], None, SHAPE, AFTER),
        ("GELU", [], schema.GeluOptionsT(True), SHAPE, AFTER),
        ("HARD_SWISH", [], None, SHAPE, AFTER),
        ("LOGISTIC", [], None, SHAPE, Quant(1 / 256, -128)),
        ("TANH", [], None, SHAPE, Quant(1 / 128, 0)),
        ("QUANTIZE", [], None, SHAPE, AFTER),
        ("MAX_POOL_2D", [], POOL, (1, 1, 6, 4), BEFORE),
        ("AVERAGE_POOL_2D", [], POOL, (1, 1, 6, 4), BEFORE),
        ("MEAN", [ints(1, 2)], schema.ReducerOptionsT(), (1, 4), AFTER),
        ("REDUCE_MAX", [ints(-1)], schema.ReducerOptionsT(True), (1, 1, 11, 1), BEFORE),
        ("CONCATENATION", [None], schema.ConcatenationOptionsT(2), (1, 1, 22, 4), BEFORE),
        ("PAD", [ints((0, 0), (0, 0), (2, 1), (0, 3))], None, (1, 1, 14, 7), BEFORE),
        ("SLICE", [ints(0, 0, 2, 1), ints(1, -1, 5, -1)], None, (1, 1, 5, 3), BEFORE),
        (  # x[..., None, 9:, -1]
            "STRIDED_SLICE",
            [ints(0, 0, 9, -1), ints(0, 0, 0, 0), ints(1, 1, 1, 1)],
            schema.StridedSliceOptionsT(endMask=4, ellipsisMask=1, newAxisMask=2, shrinkAxisMask=8),
            (1, 1, 1, 2),
            BEFORE,
        ),
        ("SOFTMAX", [], schema.SoftmaxOptionsT(1.0), SHAPE, Quant(1 / 256, -128)),
    ],
    ids=lambda operator: operator[0],
)
def test_int8_operators_are_integer_and_within_a_step(operator):
    content = single(*operator)
    ours, theirs = both_answers(content)
    assert len(np.unique(theirs)) > 20
    np.testing.assert_allclose(ours, theirs, atol=1.001 * operator[-1].scale, rtol=0)
    assert (
        set(kinds(read_graph(content)).split()[:-1])
        & {"Conv", "Add", "Mul", "Activation", "AveragePool", "MaxPool"}
        == set()
    )


@pytest.mark.parametrize(
    "operator",
    [
        ("SIN", [], None, SHAPE, AFTER),
        ("ADD", [None], schema.AddOptionsT(schema.ActivationFunctionType.TANH), SHAPE, AFTER),
        ("AVERAGE_POOL_2D", [], POOL, (1, 1, 6, 4), AFTER),
        ("FULLY_CONNECTED", [(*weights(5, 44)[:2], 9)], schema.FullyConnectedOptionsT(), (1, 5), AFTER),
        (
            "PADV2",
            [ints((0, 0), (0, 0), (1, 1), (0, 0)), (np.array([-128], np.int8), np.array([0.02]), -7)],
            None,
            (1, 1, 13, 4),
            BEFORE,
        ),
    ],
    ids=lambda operator: operator[0],
)
def test_what_is_not_covered_is_named(operator):
    with pytest.raises(UnsupportedError, match=operator[0]):
        read_graph(single(*operator))


@pytest.mark.parametrize(("clip", "time_major"), [(0, False), (10, True), (0.4, False)])
def test_the_fused_lstm_of_keras_2(clip, time_major):
    file, lead = FileBuilder(), (7, 1) if time_major else (1, 7)
    x, y = file.value("x", (*lead, 3), None), file.value("y", (*lead, 5), None)
    states = [file.value(name, (1, 5), None).index for name in ("state", "cell")]
    given, own, biases = (
        [file.constant(RNG.standard_normal(shape, "f")) for _ in range(4)] for shape in ((5, 3), (5, 5), 5)
    )
    inputs = [x.index, *given, *own, *[-1] * 3, *biases, -1, -1, *states, *[-1] * 4]
    options = schema.UnidirectionalSequenceLSTMOptionsT(
        schema.ActivationFunctionType.TANH, clip, 0, time_major
    )
    file.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", 1, inputs, y, options)
    parsed = schema.ModelT.InitFromPackedBuf(file.finish(x, {"y": y}), 0)
    for index in states:
        parsed.subgraphs[0].tensors[index].isVariable = True
    np.testing.assert_allclose(*both_answers(pack(parsed)), atol=1e-5)
    assert ("Recurrent" in kinds(read_graph(pack(parsed)))) == (clip != 0.4)


def test_a_loop_that_never_ends_is_left_to_its_runtime():
    parsed = schema.ModelT.InitFromPackedBuf((EXPORTED / "recurrent-float.tflite").read_bytes(), 0)
    options = next(
        x.builtinOptions
        for x in parsed.subgraphs[0].operators
        if hasattr(x.builtinOptions, "bodySubgraphIndex")
    )
    body = parsed.subgraphs[options.bodySubgraphIndex]
    body.operators, body.outputs = [], body.inputs
    with pytest.raises(UnsupportedError, match="its loops run more than"):
        read_graph(pack(parsed))
