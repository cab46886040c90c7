"""Single ONNX operators with the options that the specification gives them, against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx
import pytest

from support.stock import both_answers, kinds
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.read import read_graph

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": RNG.normal(size=(6, 4, 3)).astype("f"),
    "grouped": RNG.normal(size=(6, 2, 2)).astype("f"),
    "matrix": RNG.normal(size=(11, 5)).astype("f"),
    "column": RNG.uniform(1, 2, (4, 1)).astype("f"),
    "row": RNG.uniform(1, 2, 11).astype("f"),
    "each": RNG.uniform(1, 2, (4, 11)).astype("f"),
    "four": np.float32([1, -2, 3, 0.5]),
    "places": np.array([[[0, 3], [0, 1]], [[0, -2], [-1, 0]]]),
    "five": RNG.normal(size=5).astype("f"),
    "half": np.float32(0.5),
    "s": np.float32(0.02),
    "t": np.float32(0.0317),
    "z": np.uint8(120),
    "u": np.uint8(77),
    "w8": RNG.integers(0, 256, (6, 4, 3), np.uint8),
    "m8": RNG.integers(0, 256, (11, 5), np.uint8),
    "c8": RNG.integers(0, 256, (4, 1), np.uint8),
    "ws": np.float32(0.002),
    "b32": RNG.integers(-9000, 9000, 6, np.int32),
}


def model(body, opset=21, source="float[n,4,11] x", result="float y"):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 1]>'
    proto = onnx.parser.parse_model(f"{header} g ({source}) => ({result}) {{{body}}}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    used = {name for node in proto.graph.node for name in node.input}
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in CONSTANTS.items()
        if name in used
    )
    return proto.SerializeToString()


def ints(**lists):
    return "".join(f"{name} = Constant<value_ints = {values}>() " for name, values in lists.items())


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv<auto_pad = "SAME_LOWER", group = 2>(x, grouped)',
        'y = Conv<auto_pad = "SAME_UPPER", strides = [3]>(x, w)',
        'y = Conv<auto_pad = "VALID", dilations = [2]>(x, w)',
        "y = Conv<pads = [7, 1], strides = [2], dilations = [3]>(x, w)",
        'y = AveragePool<auto_pad = "SAME_LOWER", kernel_shape = [4], strides = [2]>(x)',
        "y = GlobalMaxPool(x)",
        "y, unused = MaxPool<kernel_shape = [11]>(x)",
        "q = QuantizeLinear(x, s) y = DequantizeLinear(q, t)",
        "y = MatMul(x, matrix)",
        ints(a=[1]) + "m = ReduceSum<keepdims = 0>(x, a) y = Gemm<alpha = 2.0, beta = 0.5>(m, matrix, five)",
        "y = ReduceMean(x)",
        "y = ReduceMax<noop_with_empty_axes = 1>(x)",
        "a = Sub(row, x) b = Div(a, column) y = Mul(each, b)",
        "a = Neg(x) b = Min(a, half) y = Sub(b, x)",
        "y = Clip(x, , half)",
        "a = Neg(half) y = Clip(x, half, a)",
        "y = PRelu(x, column)",
        "y = PRelu(x, half)",
        "a = Abs(x) b = Elu<alpha = 0.7>(a) c = Sub(x, b) y = Elu<alpha = 0.7>(c)",
        "a = HardSigmoid(x) b = HardSwish(x) c = Tanh(x) d = Mul(a, b) y = Mul(c, d)",
        'a = Gelu(x) b = Gelu<approximate = "tanh">(x) y = Concat<axis = 1>(a, b)',
        "a = Constant<value_float = 3.0>() y = Pow(x, a)",
        "a = GlobalMaxPool(x) y = Mul(a, x)",
        "a = ReduceMean(x) y = Mul(x, a)",
        ints(a=[0, 1]) + "b = ReduceMax<keepdims = 0>(x, a) y = Mul(x, b)",
        ints(a=[1]) + "b = Transpose<perm = [0, 2, 1]>(x) c = ReduceMax(b, a) y = Mul(b, c)",
        ints(a=[2]) + "b = Transpose<perm = [0, 2, 1]>(x) c = ReduceMax(b, a) y = Mul(b, c)",
        "y = LogSoftmax(x)",
        "y = Softmax(x)",
        "y = Softmax<axis = 1>(x)",
        ints(p=[0, 1, -2, 0, 0, 3]) + "y = Pad(x, p)",
        ints(p=[2, 1], a=[-1]) + "y = Pad(x, p, , a)",
        ints(b=[-99, 1], e=[-1, 99], a=[2, -2], c=[3, 2]) + "y = Slice(x, b, e, a, c)",
        "a, b, c = Split<axis = 2, num_outputs = 3>(x) y = Concat<axis = -1>(c, a, c)",
        "y = Transpose(x)",
        ints(r=[0, 11, -1]) + "a = Reshape(x, r) b = Transpose<perm = [0, 2, 1]>(a) y = Add(b, x)",
        ints(r=[1, 2, 22]) + "a = Transpose<perm = [0, 2, 1]>(x) b = Reshape(a, r) y = GlobalAveragePool(b)",
        "a = Exp(x) b = Pow(a, half) c = Add(a, half) d = Log(c) e = Div(b, c) y = Sub(e, d)",
        "a = Mul(x, x) b = Add(a, half) c = Sqrt(b) d = Div(half, c) e = Pow(b, s) y = Max(d, e)",
        "a = ReduceMin(x) b = Mul(a, half) y = Min(b, x)",
        ints(a=[1]) + "b = GlobalMaxPool(x) c = ReduceL2(x, a) y = Mul(b, c)",
        "a = GlobalAveragePool(x) y = Sub(a, x)",
        ints(p=[0, 2, 1, 0, 0, 3]) + 'y = Pad<mode = "reflect">(x, p)',
        ints(p=[0, 2, 1, 0, 0, 3]) + 'y = Pad<mode = "edge">(x, p)',
        ints(b=[-1], e=[-99], a=[2]) + "y = Slice(x, b, e, a, b)",
        ints(a=[3, -1, 0]) + "y = Gather<axis = 2>(x, a)",
        ints(a=[0]) + "b = Unsqueeze(each, a) y = Concat<axis = 1>(b, x)",
        "a = Transpose(each) b = MatMul(a, x) y = MatMul(b, row)",
        "y = LayerNormalization(x, row, row)",
        'y = Einsum<equation = "tm, bct -> mbc">(matrix, x)',
        "a = Greater(each, row) b = Where(a, half, x) c = Neg(x) d = Where(a, c, row) y = Mul(b, d)",
        "y = GatherND(x, places)",
        "y = InstanceNormalization(x, four, four)",
        "a = Selu(x) b = Softplus(a) y = Mish(b)",
        ints(a=[1, 2, 3]) + "y = Tile(x, a)",
        ints(r=[-1, 2])
        + "a = Reshape(x, r) y = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [3.0, 4.0]>(a)",
        "y = LayerNormalization<axis = 1>(x, each)",
        ints(a=[1, 2]) + "b = ReduceL2(w, a) c = Div(w, b) y = Conv(x, c)",
        ints(a=[0]) + "b = ReduceMean<keepdims = 0>(each, a) c = ReduceMin(row) d = Sub(b, c) y = Mul(x, d)",
        "a = Gemm<alpha = 0.5>(each, matrix, five) b = MatMul(x, matrix) y = Add(a, b)",
        ints(a=[1]) + "b = ReduceMax(x, a) c = Transpose<perm = [0, 2, 1]>(b) y = MatMul(x, c)",
        "a = GlobalMaxPool(x) b = Transpose<perm = [0, 2, 1]>(a) y = MatMul(b, x)",
    ],
)
def test_float_operators(body):
    np.testing.assert_allclose(*both_answers(model(body)), atol=1e-5)


@pytest.mark.parametrize(
    "body",
    ["y = Softmax(x)", "y = LogSoftmax(x)", "y = Clip<min = -0.5>(x)", "y = Pad<pads = [0,0,1,0,0,2]>(x)"],
)
def test_operators_that_older_opsets_define_otherwise(body):
    np.testing.assert_allclose(*both_answers(model(body, opset=10)), atol=1e-6)


@pytest.mark.parametrize("kind", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "])
def test_pools_in_ceil_mode(kind):
    for width, stride, pads in product((2, 3, 4), (2, 3, 5), ([0, 0], [1, 1], [1, 0])):
        body = f"y = {kind}ceil_mode = 1, kernel_shape = [{width}], strides = [{stride}], pads = {pads}>(x)"
        np.testing.assert_allclose(*both_answers(model(body, opset=22)), atol=1e-6, err_msg=body)


@pytest.mark.parametrize(
    "body",
    [
        "r = QLinearConv<pads = [1, 1]>(q, s, z, w8, ws, u, t, u, b32)",
        "r = QLinearMatMul(q, s, z, m8, ws, z, t, u)",
        "r = com.microsoft.QLinearAdd(q, s, z, q, s, z, t, u)",
        "r = com.microsoft.QLinearMul(c8, ws, u, q, s, z, t, u)",
        "r = com.microsoft.QLinearConcat<axis = 1>(t, u, q, s, z, q, t, u)",
        "r = com.microsoft.QLinearAveragePool<kernel_shape = [3], pads = [1, 1]>(q, s, z, t, u)",
        "r = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(q, s, z, t, u)",
        "r = com.microsoft.QLinearLeakyRelu<alpha = 0.3>(q, s, z, t, u)",
        "r = com.microsoft.QLinearMul(q, s, z, q, s, z, t, u)",
        "a = com.microsoft.QLinearSigmoid(q, s, z, s, u) "
        "r = com.microsoft.QLinearMul(a, s, u, q, s, z, t, u)",
        ints(p=[0, 0, 1, 0, 0, 2]) + "a = Pad(q, p, z) r = MaxPool<kernel_shape = [2]>(a)",
    ],
)
def test_int8_operators_are_integer_and_within_a_step(body):
    content = model(f"q = QuantizeLinear(x, s, z) {body} y = DequantizeLinear(r, t, u)")
    ours, theirs = both_answers(content)
    assert len(np.unique(theirs)) > 20
    np.testing.assert_allclose(ours, theirs, atol=1.001 * CONSTANTS["t"], rtol=0)
    assert all(kind.endswith("8") for kind in kinds(read_graph(content)).split()[:-1])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("kind", "gates"), [("GRU<linear_before_reset = 1, ", 3), ("LSTM<", 4)])
def test_recurrent_layers(kind, gates, direction, monkeypatch):
    for name, size in (("given", (gates * 5, 11)), ("own", (gates * 5, 5)), ("biases", (gates * 10,))):
        values = RNG.normal(0, 0.4, (1 + (direction == "bidirectional"), *size))
        monkeypatch.setitem(CONSTANTS, name, values.astype("f"))
    body = (
        f'a = Transpose<perm = [1, 0, 2]>(x) every, last = {kind}hidden_size = 5, direction = "{direction}">'
        "(a, given, own, biases) b = Mul(last, half) y = Add(every, b)"
    )
    np.testing.assert_allclose(*both_answers(model(body)), atol=1e-5)


def test_integer_ends_take_and_give_real_values():
    content = model("y = QLinearConv(x, s, z, w8, ws, u, t, u)", source="uint8[1,4,11] x", result="uint8 y")
    ours, theirs = both_answers(content)
    assert theirs.min() < -1 and theirs.max() > 1
    np.testing.assert_allclose(ours, theirs, atol=1.001 * CONSTANTS["t"], rtol=0)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("y = Sin(x)", "Sin"),
        ("y = Pow(x, row)", "Pow"),
        ("a = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, a)", "MatMul: it multiplies two computed"),
        ("y = MaxPool<kernel_shape = [2], dilations = [2]>(x)", "MaxPool"),
        (ints(p=[0, 0, 1, 0, 0, 1]) + "y = Pad(x, p, half)", "Pad"),
        (ints(r=[1, 1, 2, 2, 11]) + "a = Reshape(x, r) y = MaxPool<kernel_shape = [2, 2, 2]>(a)", "two axes"),
        ("q = QuantizeLinear(x, s, z) r = Add(q, q) y = DequantizeLinear(r, s, z)", "Add"),
        ("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s)", "zero point"),
        ("y = Neg(a) a = Relu(x)", "out of order"),
        ("y = other.Relu(x)", "other.Relu"),
    ],
)
def test_what_is_not_covered_is_named(body, named):
    with pytest.raises(UnsupportedError, match=named):
        read_graph(model(body))


def test_an_uncovered_operator_on_another_output_does_not_matter():
    assert (
        kinds(read_graph(model("y = Relu(x) label = ArgMax(y)", result="float y, int64[1,4,11] label")))
        == "Affine"
    )


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("float[1,3,11] x", "do not fit"),
        ("float[1,4,length] x", "fixed shape"),
        ("float[1,4,100000000] x", "past the limit"),
        ("float[1,4,11] x, float[1] other", "2 inputs"),
    ],
)
def test_wrong_shapes_are_faults_of_the_file(source, words):
    with pytest.raises(ModelError, match=words) as caught:
        read_graph(model("y = Conv(x, w)", source=source))
    assert not isinstance(caught.value, UnsupportedError)


def test_scikit_learns_dictionary_of_scores_gets_its_remedy():
    content = model(
        "y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x)", source="float[1,2] x", result="int64 y"
    )
    with pytest.raises(ModelError, match='"zipmap": False'):
        read_graph(content)


def test_a_small_file_cannot_ask_for_a_huge_constant():
    with pytest.raises(UnsupportedError, match="too many"):
        read_graph(model(ints(n=[1 << 20, 1 << 20]) + "c = ConstantOfShape(n) y = Add(x, c)"))
