"""Whole files from the stock exporters, against their own runtimes."""

import numpy as np
import pytest

from support.stock import EXPORTED, both_answers, kinds
from tapedge.graph import form, interpreter
from tapedge.graph.read import read_graph
from tapedge_export.fidelity import sqnr_db
from tapedge_export.network import stock_outputs

FLOAT_FILES = sorted(path.name for path in EXPORTED.glob("*-float*"))
INT8_FILES = sorted(path.name for path in EXPORTED.glob("*-*int8*"))


def assert_as_true(content, float_content, inputs=None):
    ours, theirs = both_answers(content, inputs)
    truth = both_answers(float_content, inputs)[1]
    assert sqnr_db(truth, theirs) > 15
    assert sqnr_db(truth, ours) > sqnr_db(truth, theirs) - 0.5


@pytest.mark.parametrize("name", FLOAT_FILES)
def test_float_files_match_their_runtime(name):
    np.testing.assert_allclose(*both_answers((EXPORTED / name).read_bytes()), atol=1e-5)


@pytest.mark.parametrize("name", INT8_FILES)
def test_int8_files_are_as_near_to_float_as_in_their_runtime(name):
    path = EXPORTED / name
    assert_as_true(path.read_bytes(), path.with_stem(name.split("-")[0] + "-float").read_bytes())
    assert "Conv" not in kinds(read_graph(path)).split()


def test_a_dilation_through_the_batch_becomes_one_convolution():
    graph = read_graph(EXPORTED / "dilated-float.tflite")
    assert kinds(graph) == "Transpose Conv Conv Add Conv Conv MaxPool Slice Concat Conv"
    assert graph.nodes[1].op.window == form.Window(3, dilation=3, pad=(6, 0))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gated-int8.tflite", "silu gelu sigmoid hard_swish sigmoid"),
        ("gated-float.tflite", "silu gelu sigmoid hard_swish sigmoid"),
        ("gated-float.onnx", "gelu gelu_tanh silu hard_swish tanh"),
    ],
)
def test_each_activation_is_one_operator(name, expected):
    activations = [
        node.op.kind for node in read_graph(EXPORTED / name).nodes if isinstance(node.op, form.Activation)
    ]
    assert activations == expected.split()


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        ("plain", 9),
        ("plain", 20),
        ("dense", 11),
        ("causal", 13),
        ("image", 17),
        ("gated", 13),
        ("picture", 13),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_pytorchs_older_exporter_and_each_way_of_quantising(name, opset, tmp_path):
    from onnxruntime.quantization import QuantFormat, QuantType

    from support.torch_habits import INPUTS, build
    from tapedge_bench.engine.zoo import export_float, export_int8

    source, path = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    export_float(build(name), INPUTS[:1], source, opset_version=opset, dynamic_axes={"x": {0: "batch"}})
    np.testing.assert_allclose(*both_answers(source.read_bytes()), atol=1e-5)
    doubled = {"ActivationSymmetric": True, "AddQDQPairToWeight": True, "DedicatedQDQPair": True}
    unsigned = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    for style in [{"extra_options": doubled}, unsigned, unsigned | {"quant_format": QuantFormat.QOperator}]:
        if opset > 10:
            export_int8(source, INPUTS[:32], path, **style)
            assert_as_true(path.read_bytes(), source.read_bytes())
            assert "Conv" not in kinds(read_graph(path)).split()


@pytest.mark.parametrize(("name", "operator"), [("spectrogram", "Spectrum"), ("recurrent", "Recurrent")])
@pytest.mark.filterwarnings("ignore")
def test_both_of_pytorchs_exporters_give_the_whole_operator(name, operator, tmp_path):
    from support.torch_habits import INPUTS, build
    from tapedge_bench.engine.zoo import export_float

    export_float(build(name), INPUTS[:1], tmp_path / "float.onnx", opset_version=17)
    for path in (tmp_path / "float.onnx", EXPORTED / f"{name}-float.onnx"):
        np.testing.assert_allclose(*both_answers(path.read_bytes()), atol=1e-5)
        assert operator in kinds(read_graph(path))


def test_tensorflows_frames_and_padding_go_into_the_windows():
    assert kinds(read_graph(EXPORTED / "spectrogram-float.tflite")).count("Take") == 0
    assert "Pad" not in kinds(read_graph(EXPORTED / "picture-int8.tflite")).partition("Conv")[2]


def test_the_zoo_is_covered(tmp_path):
    from tapedge_bench.engine import zoo

    for name in ("tiny", "odd", "causal", "inception", "multichannel", "gated", "leaky"):
        network, path = zoo.NETWORKS[name], tmp_path / f"{name}.onnx"
        zoo.export_float(zoo.build(network), network.inputs(1), path)
        np.testing.assert_allclose(*both_answers(path.read_bytes(), network.inputs(2)), atol=1e-4)


@pytest.mark.parametrize("name", ["float.tflite", "float.onnx", "stock-int8.tflite", "stock-int8.onnx"])
def test_the_papers_densenet(shared, name):
    folder = shared / "models" / "paper-densenet"
    taps, logits = (np.load(folder / "probes.npz")[key][::8] for key in ("taps", "logits"))
    graph = read_graph(folder / name)
    ours = interpreter.run(graph, taps)
    if name.startswith("float"):
        np.testing.assert_allclose(ours, logits, atol=1e-4, rtol=0)
    else:
        theirs = stock_outputs((folder / name).read_bytes(), taps)
        assert sqnr_db(logits, ours) > sqnr_db(logits, theirs) - 0.5
    assert len(graph.nodes) <= 127, "a convolution, an Affine and a Concat for each dense layer, and no more"
