"""Fourier transforms, however a file spells them, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from support.stock import both_answers, kinds
from tapedge.graph import interpreter
from tapedge.graph.builder import Expression, build
from tapedge.graph.read import read_graph
from tapedge.graph.rewrite import rewrite
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite

X = np.random.default_rng(0).standard_normal((3, 300), np.float32)
WAVES = np.hanning(48) * np.exp(2j * np.pi * np.outer(np.arange(33), np.arange(48)) / 64)
NOISE = np.random.default_rng(1).normal(size=WAVES.shape)


@pytest.mark.parametrize(
    ("real", "imaginary", "found"),
    [
        (WAVES.real, WAVES.imag, True),
        (-WAVES.imag[30:2:-1], WAVES.real[30:2:-1], True),
        (WAVES.real, WAVES.imag + 1e-3 * NOISE, False),
        (WAVES.real, WAVES.imag[::-1], False),
        (WAVES.real, 2 * WAVES.imag, False),
        (WAVES.real[:2], WAVES.imag[:2], False),
    ],
    ids=["plain", "some bins", "trained", "unpaired", "unequal", "too few to pay"],
)
def test_a_convolution_becomes_a_spectrum_only_if_it_is_one(real, imaginary, found):
    parts = Expression.input(1, 300).conv(np.vstack([real, imaginary])[:, None], stride=20, pad=(5, 9))
    graph = build((3 * parts[: len(real)]).T.square() + 9 * parts.square()[len(real) :].T)
    assert ("Spectrum" in kinds(rewrite(graph))) == found
    expected = interpreter.run(graph, X)
    np.testing.assert_allclose(interpreter.run(rewrite(graph), X), expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("write", [to_onnx, to_tflite])
@pytest.mark.parametrize(("width", "hop", "size"), [(64, 16, 64), (50, 50, 64), (40, 25, 128), (300, 1, 512)])
def test_a_spectrum_that_was_written_is_read_as_one(write, width, hop, size):
    graph = build(Expression.input(1, 300).spectrum(np.hamming(width), hop, size).log())
    found = read_graph(write(graph))
    assert set(kinds(found).split()) - {"Slice", "Reshape"} == {"Spectrum", "Function"}
    np.testing.assert_allclose(interpreter.run(found, X), interpreter.run(graph, X), atol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "n = Constant<value_int = 32>() y = STFT(x, hop, , n)",
        "n = Constant<value_int = 20>() s = STFT(x, hop, , n) y = ReduceL2<axes = [-1]>(s)",
        "n = Constant<value_int = 64>() s = DFT<onesided = 1>(x, n) y = ReduceSumSquare<axes = [-1]>(s)",
    ],
    ids=["with its phase", "of any size", "of the start"],
)
def test_other_transforms(body):
    header = '<ir_version: 10, opset_import: ["": 17]> g (float[1,90,1] x) => (float y)'
    proto = onnx.parser.parse_model(f"{header} {{hop = Constant<value_int = 7>() {body}}}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    np.testing.assert_allclose(*both_answers(proto.SerializeToString()), rtol=1e-4, atol=1e-3)
