"""Convolutions and pools over images, at sizes that random graphs seldom reach."""

import numpy as np
import pytest

from support.compiled import check, without
from support.random_graphs import Builder, assert_same
from tapedge.engine.compiler.lower import lower
from tapedge.engine.compiler.multiply import Multiply
from tapedge.engine.compiler.target import PI_CORES, host
from tapedge.graph import form, interpreter
from tapedge.graph.form import Graph, Window
from tapedge.graph.read import read_graph
from tapedge_bench.engine.emulation import TOOLS, run_emulated

SAME = Window(3, pad=(1, 1))


def multiplies(graph, target):
    return [kernel for kernel, _ in lower(graph, target).plan.calls if isinstance(kernel, Multiply)]


def separable_network(int8):
    """A strided stem, a depthwise layer with its pointwise one, and a residual block, as MobileNets have."""
    builder = Builder(np.random.default_rng(0), int8, (24 * 24, 3))
    builder.transpose()
    halving = Window(3, 2, pad=(0, 1))
    builder.conv(8, 1, Window.over_image(halving, halving, 24), pool=False)
    builder.conv(1, 8, Window.over_image(SAME, SAME, 12), pool=False)
    builder.conv(16, 1, Window(1), pool=False)
    shortcut = builder.last
    builder.conv(16, 1, Window.over_image(SAME, SAME, 12), pool=False)
    builder.add(form.Add(), builder.last, shortcut)
    builder.add(form.MaxPool(Window.over_image(halving, halving, 12)))
    return builder.finish(), builder.inputs


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize("features", [(), ("avx512", "avxvnni")])
def test_a_separable_network(int8, features):
    graph, inputs = separable_network(int8)
    assert any(kernel.sliding for kernel in multiplies(graph, without(*features)))
    check(graph, inputs, without(*features))


@pytest.mark.parametrize("cpu", PI_CORES)
def test_a_separable_network_gives_the_same_bits_on_every_pi(need, tmp_path, cpu):
    for tool in TOOLS:
        need(tool)
    graph, inputs = separable_network(True)
    found = run_emulated(graph, inputs, PI_CORES[cpu], tmp_path, ["-cpu", cpu])
    assert_same(found, interpreter.run(graph, inputs), exact=True)


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize("shape", [(61, 47), (3, 3001)])
@pytest.mark.parametrize("kind", ["pooled", "grouped", "depthwise"])
def test_a_large_image_goes_band_by_band(int8, shape, kind):
    builder = Builder(np.random.default_rng(1), int8, (24, shape[0] * shape[1]))
    window = Window.over_image(
        Window(3, 1 + (kind == "grouped"), pad=(2, 1)), Window(2, 2, 3, (5, 4)), shape[1]
    )
    builder.conv(*{"pooled": (5, 1), "grouped": (7, 3), "depthwise": (1, 24)}[kind], window, pool=False)
    if kind == "pooled":
        columns = window.sizes_after(builder.input.length)[1]
        builder.add(form.MaxPool(Window.over_image(Window(2, 2), Window(2, 2), columns)))
    graph = builder.finish()
    assert len(multiplies(graph, host())) > 1
    check(graph, builder.inputs)


def test_mlperf_tinys_own_keyword_spotter_equals_the_interpreter(shared):
    whole = read_graph(shared / "models/mlperf-tiny/kws_ref_model.tflite")
    # Its softmax is float, and so not defined to the bit.
    (logits,) = next(node.inputs for node in whole.nodes if node.op == form.Softmax())
    graph = Graph(whole.input, whole.nodes, logits)
    inputs = np.random.default_rng(0).normal(0, 8, (4, graph.input.size)).astype(np.float32)
    assert len(np.unique(interpreter.run(graph, inputs))) > 4
    check(graph, inputs)
