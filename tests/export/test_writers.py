from typing import get_args

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from support.exporting import Net, in_tflite_runtime, on_haswell, without_xnnpack, writable
from support.random_graphs import ALL_KINDS, assert_same, random_graph
from tapedge.errors import UnsupportedError
from tapedge.graph import form, interpreter
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Window
from tapedge.graph.read import read_graph
from tapedge_calibration.quantise import quantise
from tapedge_export.fidelity import sqnr_db
from tapedge_export.network import stock_outputs
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite

OPERATORS = sorted(set(ALL_KINDS))
NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items()}


def cases(kind, int8, count=12):
    """(graph, inputs, the interpreter's answers) for graphs of this one operator."""
    for seed in range(count):
        graph, inputs = random_graph(seed, int8, [kind])
        if graph.input.size < 20_000:
            yield writable(graph), inputs, interpreter.run(writable(graph), inputs)


def assert_close(graph, found, expected):
    """In int8, to a step of the output and what one step of the input makes of it."""
    if not (quant := graph.nodes[-1].inputs[0].quant):
        return assert_same(found, expected, exact=False)
    steps = np.abs(found - expected) / quant.scale
    assert np.mean(steps > 1.01) < 0.002
    return None


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("kind", OPERATORS)
def test_each_operator_runs_in_the_stock_runtimes_and_reads_back(kind, int8):
    for graph, inputs, expected in cases(kind, int8):
        tflite, qdq = to_tflite(graph), to_onnx(graph)
        onnx.checker.check_model(qdq, full_check=True)
        assert_close(graph, without_xnnpack(tflite, inputs), expected)
        for content in (tflite, qdq):
            assert_close(graph, stock_outputs(content, inputs), expected)
            assert read_graph(content).output.size == graph.output.size


def test_each_operator_runs_in_tflite_runtime(tmp_path):
    every = [case for kind in OPERATORS for int8 in (False, True) for case in cases(kind, int8)]
    answers = in_tflite_runtime(tmp_path, [(to_tflite(graph), inputs) for graph, inputs, _ in every])
    for (graph, _, expected), found in zip(every, answers, strict=True):
        assert_close(graph, found, expected)


@pytest.mark.parametrize("write", [to_tflite, to_onnx])
def test_chains_of_float_operators_keep_their_layout(write):
    for seed in range(60):
        kinds = ["conv2d", *np.random.default_rng(seed).choice(OPERATORS, 3)] if seed % 2 else None
        graph, inputs = random_graph(seed, False, kinds)
        if max(tensor.size for tensor in graph.readers()) < 20_000:
            content, expected = write(writable(graph)), interpreter.run(writable(graph), inputs)
            assert_same(stock_outputs(content, inputs), expected, exact=False)
            assert_same(interpreter.run(read_graph(content), inputs), expected, exact=False)


@pytest.mark.parametrize("write", [to_tflite, to_onnx])
def test_weights_with_a_zero_point_are_refused(write):
    graphs = (random_graph(seed, True, ["conv"])[0] for seed in range(20))
    with pytest.raises(UnsupportedError, match="symmetric"):
        write(next(graph for graph in graphs if graph.nodes[1].op.weights.max() > 127))


def test_an_image_stays_one_from_layer_to_layer():
    net, window = Net(3, 48), Window.over_image(Window(3, pad=(1, 1)), Window(3, pad=(1, 1)), 8)
    first = net(form.Conv(net.rng.standard_normal((4, 3, 9), np.float32), np.zeros(4, "f"), window))
    net.norm()
    net(form.Add(low=0), net.conv(4, 1), first)
    net(form.Concat(), net.last, first)
    net(form.MaxPool(window))
    graph = quantise(net.head(), net.rng.normal(size=(20, 144)))
    model = schema.ModelT.InitFromPackedBuf(to_tflite(graph), 0)
    lite = [NAMES[model.operatorCodes[x.opcodeIndex].builtinCode] for x in model.subgraphs[0].operators]
    qdq = [node.op_type for node in onnx.load_from_string(to_onnx(graph)).graph.node]
    assert "RESHAPE" not in lite[lite.index("CONV_2D") : lite.index("MEAN")]
    assert "Reshape" not in qdq[qdq.index("Conv") : qdq.index("GlobalAveragePool")]


def test_a_recurrence_too_long_for_tflite_is_sent_to_onnx():
    net = Net(4, 2000)
    net(form.Recurrent("lstm", np.ones((4, 1), "f"), np.zeros(4, "f")))
    with pytest.raises(UnsupportedError, match=r"too many steps for TFLite; export it as \.onnx"):
        to_tflite(net.graph)
    taps = net.rng.standard_normal((2, 4, 2000), np.float32)
    assert_same(stock_outputs(to_onnx(net.graph), taps), interpreter.run(net.graph, taps), exact=False)


def test_each_output_keeps_its_name():
    import onnxruntime

    tap = Expression.input(1, 64)
    levels = (tap.spectrum(np.hanning(24), hop=8) + 1e-3).log()
    graph = build({"scores": (scores := levels.mean(1)), "levels": levels, "again": scores})
    x = np.random.default_rng(0).standard_normal((1, 1, 64), np.float32)
    session = onnxruntime.InferenceSession(to_onnx(graph))
    lite = Interpreter(model_content=to_tflite(graph, x.shape)).get_signature_runner()(input=x)
    for name, expected in interpreter.outputs(graph, x).items():
        for found in (lite[name], session.run([name], {"input": x})[0]):
            assert_same(found.reshape(1, -1), expected, exact=False)


def activated(op):
    net = Net(1, 64)
    net.conv(6, 5, 3.0)
    net(op)
    net.conv(3, 3)
    taps = net.rng.standard_normal((30, 64), np.float32)
    return net.graph, quantise(net.graph, taps), taps


@pytest.mark.parametrize("kind", get_args(form.ActivationKind))
@pytest.mark.parametrize("write", [to_tflite, to_onnx])
def test_each_activation_is_true_in_int8_and_reads_back_as_one(kind, write):
    source, graph, taps = activated(op := form.Activation(kind, 0.25 if kind == "leaky" else 1.0))
    if (kind, write) == ("erf", to_tflite):
        with pytest.raises(UnsupportedError, match=r"export it as \.onnx"):
            write(graph)
    else:
        assert sqnr_db(interpreter.run(source, taps), stock_outputs(write(graph), taps)) > 29
        assert [node.op for node in read_graph(write(graph)).nodes[2:-2]] == [op]


def test_tflite_holds_the_elu_inside_a_selu():
    source, graph, taps = activated(form.Activation("elu", 1.67))
    for each in (source, graph):
        assert sqnr_db(interpreter.run(source, taps), stock_outputs(to_tflite(each), taps)) > 29


@pytest.mark.parametrize("write", [to_tflite, to_onnx])
def test_the_log_of_silence_spoils_no_other_value(write):
    net = Net(1, 64)
    net(form.Function("log"))
    net(form.Affine.of(1, 0.3))
    net(form.Function("exp"))
    powers = np.arange(64, dtype=np.float32)[None] % 7
    np.testing.assert_allclose(stock_outputs(write(net.graph), powers), powers**0.3, atol=1e-5)


@pytest.mark.parametrize("op", [form.Add(low=0), form.Activation("hard_swish")])
def test_litert_runs_a_network_with_a_dead_block(op):
    net = Net(1, 64)
    alive = net.conv(4, 5)
    far_below_zero = net(form.Affine.of(4, shift=-50))
    net(op, far_below_zero, *[alive] * isinstance(op, form.Add))
    net(form.Concat(), alive, net.conv(4, 3))
    source, taps = net.head(), net.rng.standard_normal((30, 64), np.float32)
    found = stock_outputs(to_tflite(quantise(source, taps)), taps)
    assert sqnr_db(interpreter.run(source, taps), found) > 30


@pytest.fixture(scope="module")
def dense_block():
    net = Net(1, 96)
    block = net.conv(5, 7)
    for _ in range(2):
        net.norm()
        block = net(form.Concat(), net.conv(3, 3), block, name="/home/someone/model.py")
    net.norm()
    net(form.AveragePool(Window(3, 3)))
    net.conv(6, 1)
    net.norm()
    return quantise(net.head(), net.rng.normal(size=(20, 96)))


def test_tflite_follows_the_int8_specification(dense_block):
    content = to_tflite(dense_block)
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    tensors, types = model.subgraphs[0].tensors, schema.TensorType
    assert [tensor.name for tensor in tensors if tensor.type == types.FLOAT32] == [b"input", b"output"]
    assert {NAMES[code.builtinCode]: code.version for code in model.operatorCodes} == {
        **{"QUANTIZE": 1, "RESHAPE": 1, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3},
        **{"CONCATENATION": 2, "MEAN": 2, "DEQUANTIZE": 2},
    }
    for operator in model.subgraphs[0].operators:
        kind = NAMES[model.operatorCodes[operator.opcodeIndex].builtinCode]
        inputs, output = (
            [tensors[index] for index in operator.inputs],
            tensors[operator.outputs[0]].quantization,
        )
        if "CONV" in kind:
            x, weights, bias = (tensor.quantization for tensor in inputs)
            axis = 3 if "DEPTHWISE" in kind else 0
            assert (inputs[1].type, inputs[2].type, weights.quantizedDimension) == (
                types.INT8,
                types.INT32,
                axis,
            )
            assert len(x.scale) == len(output.scale) == 1 and len(weights.scale) == inputs[1].shape[axis]
            assert model.buffers[inputs[1].buffer].data.view(np.int8).min() >= -127
            assert not weights.zeroPoint.any() and not bias.zeroPoint.any()
            np.testing.assert_array_equal(bias.scale, x.scale * weights.scale)
        elif kind == "CONCATENATION":
            assert len({(*q.scale, *q.zeroPoint) for q in (output, *(x.quantization for x in inputs))}) == 1
    start = np.frombuffer(content, np.uint8).ctypes.data
    assert {(buffer.data.ctypes.data - start) % 16 for buffer in model.buffers[1:]} == {0}


def test_onnx_is_qdq_with_signed_weights(dense_block):
    body = onnx.load_from_string(to_onnx(dense_block)).graph
    assert {weights.data_type for weights in body.initializer if len(weights.dims) == 3} == {
        onnx.TensorProto.INT8
    }
    makers = {node.output[0]: node.op_type for node in body.node}
    assert {makers[x] for node in body.node if node.op_type == "Conv" for x in node.input} == {
        "DequantizeLinear"
    }


def test_onnx_runtime_does_not_saturate_on_a_cpu_without_vnni(need, tmp_path):
    """Each of its kernels for signed weights, on inputs at full scale; then weights that are too large."""
    rng, every = np.random.default_rng(0), []
    for channels, outputs, width, groups in [
        (16, 16, 3, 1),
        (5, 7, 3, 1),
        (1, 8, 9, 1),
        (6, 4, 20, 2),
        (16, 16, 5, 16),
        (3, 3, 5, 3),
        (3, 6, 5, 3),
    ]:
        net = Net(channels, 20)
        weights = rng.uniform(0.5, 1, (outputs, channels // groups, width)) * rng.choice(
            [1, 1, -1], (outputs, channels // groups, width)
        )
        net(form.Conv(np.float32(weights), np.zeros(outputs, "f"), Window(width), groups))
        taps = np.float32(rng.choice([0, 1], (16, channels, 20)))
        every.append((quantise(net.graph, taps), taps))
    for channels, groups in [(3, 1), (16, 1), (5, 1), (16, 16)]:
        net, window = Net(channels, 25), Window.over_image(Window(3), Window(3), 5)
        weights = rng.uniform(0.5, 1, (16, channels // groups, 9)) * rng.choice(
            [1, 1, -1], (16, channels // groups, 9)
        )
        net(form.Conv(np.float32(weights), np.zeros(16, "f"), window, groups))
        taps = np.float32(rng.choice([0, 1], (16, channels, 25)))
        every.append((quantise(net.graph, taps), taps))
    every += [(graph, inputs) for graph, inputs, _ in cases("conv", True, 6)]
    found = on_haswell(need("qemu-x86_64-static"), tmp_path, [(to_onnx(graph), x) for graph, x in every])
    for (graph, inputs), answers in zip(every, found, strict=True):
        assert_close(graph, answers, interpreter.run(graph, inputs))


@pytest.mark.parametrize("write", [to_tflite, to_onnx])
def test_our_engine_reads_back_the_very_graph_without_its_names(dense_block, write):
    content, inputs = write(dense_block), np.random.default_rng(5).normal(size=(20, 96))
    graph = read_graph(content)
    assert [type(node.op) for node in graph.nodes] == [type(node.op) for node in dense_block.nodes]
    assert_close(graph, interpreter.run(graph, inputs), interpreter.run(dense_block, inputs))
    assert b"someone" not in content
