from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.compiled import check, without
from support.random_graphs import Builder, assert_same
from tapedge.engine.compiler import conv, winograd, winograd_images
from tapedge.engine.compiler.lower import lower
from tapedge.engine.compiler.points import Points
from tapedge.engine.compiler.target import PI_CORES, host
from tapedge.graph import form, interpreter
from tapedge.graph.form import Graph, Quant, Tensor, Window
from tapedge_bench.engine.emulation import TOOLS, run_emulated

SIXTEEN_BITS = without("avx512", "avxvnni", "dotprod")


def uses_winograd(graph, target):
    kernels = lower(graph, target).plan.kernels()
    return any(isinstance(kernel, winograd.ToPoints | winograd_images.MixRows) for kernel in kernels)


def force(patch, run):
    """Any layer that can go through points does, in runs of this length."""
    direct = conv.choose_schedule
    patch.setattr(winograd, "RUNS", [run])
    patch.setattr(winograd_images, "RUNS", [run])
    patch.setattr(winograd_images.ThroughPoints, "cycles", 0)
    patch.setattr(conv, "_suits_channels_last", lambda _, layer, __: bool(layer.window.down))
    patch.setattr(conv, "choose_schedule", lambda *given: replace(direct(*given), cycles=np.inf))


def one_layer(weights, length, window=None):
    """With a zero point of -128, so that an input of 255 is as far from zero as one can be."""
    (outputs, inputs, width), x = weights.shape, Tensor("x", weights.shape[1], length)
    first = form.apply(form.Affine.of(inputs), [x], "q", Quant(1, -128))
    scales = np.full(outputs, 0.4 / np.abs(weights[0]).sum(), np.float32)
    op = form.Conv(
        weights.astype(np.int16), np.zeros(outputs, np.int32), window or Window(width, pad=(1, 1)), 1, scales
    )
    middle = form.apply(op, [first.output], "c", Quant(1, 0))
    last = form.apply(form.Affine.of(outputs), [middle.output], "y")
    return Graph(x, (first, middle, last), last.output)


@settings(max_examples=70)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([2, 4]), st.sampled_from([host(), SIXTEEN_BITS]))
def test_any_width_stride_padding_and_length(seed, int8, run, target):
    rng = np.random.default_rng(seed)
    # In runs of 4, only a width of 3 keeps int8 weights within 16 bits.
    width = 3 if int8 and run == 4 else int(rng.choice([3, 3, 4, 5, 6, 7, 13, 40]))
    builder = Builder(rng, int8, (int(rng.integers(2, 30)), width + int(rng.choice([0, 1, 2, 29, 61, 700]))))
    builder.pick(builder.affine, builder.affine, builder.activation, lambda: None)()
    if not int8:
        # Float error goes by the size of the sums, which a clip from above would hide from the comparison.
        builder.bounds = lambda: (builder.pick(-np.inf, 0), np.inf)
    stride = int(rng.choice([1, 1, max((width - 1) // 2, 1), max(width // 6, 1)]))
    builder.conv(None, 1, Window(width, stride, pad=tuple(rng.integers(0, width, 2).tolist())))
    with pytest.MonkeyPatch.context() as patch:
        force(patch, run)
        graph, target = builder.finish(), SIXTEEN_BITS if int8 else target
        assert uses_winograd(graph, target)
        check(graph, builder.inputs, target)


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([2, 4]))
def test_images_of_any_size_and_padding(seed, int8, run):
    rng = np.random.default_rng(seed)
    height = 3 if int8 and run == 4 else int(rng.choice([3, 3, 4]))
    rows, columns = height + int(rng.choice([0, 1, 2, 5, 30])), int(rng.choice([5, 8, 33]))
    builder = Builder(rng, int8, (int(rng.choice([2, 3, 8, 16, 20])), rows * columns))
    down = Window(height, pad=tuple(rng.integers(0, 4, 2).tolist()))
    across = Window(
        *(int(rng.integers(1, most)) for most in (4, 3, 3)), tuple(rng.integers(0, 4, 2).tolist())
    )
    builder.conv(None, 1, Window.over_image(down, across, columns), pool=False)
    with pytest.MonkeyPatch.context() as patch:
        force(patch, run)
        graph = builder.finish()
        assert uses_winograd(graph, SIXTEEN_BITS)
        check(graph, builder.inputs, SIXTEEN_BITS)


@pytest.mark.parametrize("run", [2, 4])
@pytest.mark.parametrize("signs", [(1, 1, 1), (1, -1, 1), (-1, -1, -1)])
def test_extreme_integers_stay_exact(monkeypatch, run, signs):
    force(monkeypatch, run)
    graph = one_layer(np.broadcast_to(255 * np.array(signs), (2, 1375, 3)), 16)
    inputs = np.broadcast_to(np.array([[[255] * 16], [[255, 0] * 8]], np.float32), (2, 1375, 16))
    assert uses_winograd(graph, host()) and np.abs(interpreter.run(graph, inputs)).max() > 60
    check(graph, inputs)


def test_sums_that_would_not_survive_the_division_go_the_direct_way(monkeypatch):
    force(monkeypatch, 4)
    weights = np.full((2, 1400, 3), 255)
    assert not Points(4, 3, 1).is_exact(weights)
    check(one_layer(weights, 16), np.full((1, 1400, 16), 255, np.float32))


def test_extreme_integers_in_an_image_stay_exact(monkeypatch):
    force(monkeypatch, 4)
    window = Window.over_image(Window(3, pad=(1, 1)), Window(1), 1)
    graph = one_layer(np.broadcast_to(255 * np.array([1, -1, 1]), (2, 1375, 3)), 16, window)
    inputs = np.broadcast_to(np.array([[[255] * 16], [[255, 0] * 8]], np.float32), (2, 1375, 16))
    assert uses_winograd(graph, host()) and np.abs(interpreter.run(graph, inputs)).max() > 60
    check(graph, inputs)


def test_it_is_chosen_only_where_it_pays():
    rng, zero_2 = np.random.default_rng(0), PI_CORES["cortex-a53"]
    wide, narrow = (one_layer(rng.integers(-127, 128, (size, size, 3)), 256) for size in (64, 4))
    assert uses_winograd(wide, zero_2)
    assert not uses_winograd(narrow, zero_2)
    assert not uses_winograd(wide, PI_CORES["cortex-a76"])


@pytest.mark.parametrize("run", [2, 4])
def test_the_same_bits_on_a_pi_zero_2(need, monkeypatch, tmp_path, run):
    for tool in TOOLS:
        need(tool)
    force(monkeypatch, run)
    builder, target = Builder(np.random.default_rng(run), True, (9, 200)), PI_CORES["cortex-a53"]
    for width in (3, 7):
        builder.affine()
        builder.conv(11, 1, Window(width, pad=(1, 2)))
    builder.add(form.Slice(range(11), range(48)))
    builder.conv(8, 1, Window.over_image(Window(3, pad=(1, 1)), Window(3), 6), pool=False)
    graph = builder.finish()
    assert uses_winograd(graph, target)
    found = run_emulated(graph, builder.inputs, target, tmp_path, ["-cpu", "cortex-a53"])
    assert_same(found, interpreter.run(graph, builder.inputs), exact=True)
