"""Each rule where it must fire and where it must not, and all of them on random graphs."""

from math import inf

import numpy as np
import pytest
from hypothesis import given, settings

from support.random_graphs import assert_same, graphs, random_graph
from support.stock import kinds
from tapedge.graph import form, interpreter
from tapedge.graph.draft import Draft
from tapedge.graph.form import (
    Activation,
    Add,
    AveragePool,
    Concat,
    MaxPool,
    Mul,
    Pad,
    Quant,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from tapedge.graph.rewrite import folding, rewrite
from tapedge.graph.scales import real_range

RNG = np.random.default_rng(0)
INPUTS = RNG.standard_normal((50, 3, 12), np.float32)
COARSE, FINE, NARROW = Quant(0.04, 3), Quant(0.031, -20), Quant(0.004, 0)


def affine(*parts, channels=3, **named):
    return form.Affine.of(channels, *parts, **named)


def conv(width=3, pad=(0, 0), groups=1, low=-inf):
    weights = RNG.normal(0, 0.3, (3, 3 // groups, width)).astype("f")
    return form.Conv(weights, np.ones(3, "f"), Window(width, pad=pad), groups, low=low)


def conv8(width=3, groups=1):
    weights = RNG.integers(-127, 128, (3, 3 // groups, width), np.int16)
    window = Window(width, pad=(width // 2, width // 2))
    return form.Conv(weights, np.full(3, 900, np.int32), window, groups, np.full(3, 0.004, "f"))


def chain(*steps):
    """A step is an operator, or (operator, output scale, numbers of the steps that it reads...)."""
    draft = Draft(form.Tensor("x", 3, 12))
    made = [draft.input]
    for op, quant, *reads in (step if isinstance(step, tuple) else (step, None) for step in steps):
        made.append(draft.add(op, [made[n] for n in reads or [-1]], f"t{len(made)}", quant))
    draft.outputs = {"output": made[-1]}
    return draft.graph()


NORM, RELU = affine(np.array([0.5, 1.2, 2]), 0.1), affine(low=0)
FLIP = affine(np.array([0.5, -1.2, 2]), 0.1, 0)
QUANTISE, DEQUANTISE = (affine(), COARSE), affine()
HALVE, MEAN = MaxPool(Window(2, 2)), AveragePool(Window(3, 3))
MEANS8 = form.Conv(
    np.ones((3, 1, 3), np.int16), np.zeros(3, np.int32), Window(3, 3), 3, np.full(3, 1 / 3, "f")
)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([NORM, FLIP, affine(-1.0), affine(high=-0.2)], "Affine"),
        ([conv(), NORM, RELU], "Conv"),
        ([conv(low=0), NORM], "Conv"),
        ([conv(low=0), FLIP], "Conv Affine"),
        ([conv(), RELU, (Add(), None, 1, 2)], "Conv Affine Add"),
        ([NORM, (Add(), None, 0, 1), RELU], "Affine Add"),
        ([NORM, (Add(), None, 0, 1), NORM], "Affine Add Affine"),
        ([conv(1, groups=3), RELU], "Affine"),
        ([conv(1, (1, 0), groups=3)], "Conv"),
        ([Pad(time=(2, 0)), conv()], "Conv"),
        ([Pad(time=(2, 0)), HALVE], "Pad MaxPool"),
        ([Pad(time=(2, 0)), MEAN], "AveragePool"),
        ([Pad(time=(1, 0)), AveragePool(Window(3, pad=(0, 1)))], "Pad AveragePool"),
        ([conv(pad=(2, 2)), Slice(range(3), range(1, 12, 2))], "Conv"),
        ([conv(), Slice(range(3), range(1, 5))], "Conv Slice"),
        ([Transpose(), Transpose(), Reshape(6, 6), Reshape(3, 12), RELU], "Affine"),
        ([NORM, HALVE], "MaxPool Affine"),
        ([FLIP, HALVE], "Affine MaxPool"),
        ([conv(), HALVE, NORM, RELU], "Conv MaxPool"),
        ([conv(), HALVE, FLIP], "Conv MaxPool Affine"),
        ([Activation("tanh"), HALVE], "MaxPool Activation"),
        ([Activation("silu"), HALVE], "Activation MaxPool"),
        ([Activation("leaky", -1), HALVE], "Activation MaxPool"),
        ([NORM, (Mul(), None, 0, 1), RELU], "Affine Mul"),
        ([Activation("sigmoid"), (Mul(), None, 1, 0)], "Activation"),
        ([affine(1, 3, 0, 6), (Mul(), None, 0, 1), affine(1 / 6)], "Activation"),
        (
            [affine(0.5), (affine(0.5**0.5), None, 0), Activation("erf"), affine(1, 1), (Mul(), None, 1, 4)],
            "Activation",
        ),
        ([affine(1.001), Activation("sigmoid"), (Mul(), None, 0, 2)], "Affine Activation Mul"),
        ([affine(np.array([1, 1, 2])), Activation("sigmoid"), (Mul(), None, 0, 2)], "Affine Activation Mul"),
        ([Activation("sigmoid"), (Mul(high=50), None, 1, 0)], "Activation Mul"),
        ([conv(1), MEAN], "AveragePool Conv"),
        ([conv(1, low=0), MEAN], "Conv AveragePool"),
        ([conv(1), AveragePool(Window(3, 3, pad=(1, 0)), count_padding=True)], "Conv AveragePool"),
    ],
)
def test_float_rules(steps, expected):
    graph = chain(*steps)
    assert kinds(rewrite(graph)) == expected
    np.testing.assert_allclose(
        interpreter.run(rewrite(graph), INPUTS), interpreter.run(graph, INPUTS), atol=1e-5
    )


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(NORM, FINE), (FLIP, COARSE), (affine(), FINE)], "Affine8"),
        ([(conv8(1, groups=3), COARSE), (RELU, FINE)], "Affine8"),
        ([(conv8(), COARSE), (affine(np.array([1, -1.1, 1.2]), 0.1), FINE), (RELU, FINE)], "Conv8"),
        ([(conv8(), NARROW), (NORM, COARSE), (conv8(), FINE)], "Conv8 Affine8 Conv8"),
        ([(conv8(), NARROW), (affine(), COARSE), (conv8(), FINE)], "Conv8 Conv8"),
        ([(conv8(1), FINE), (MEAN, FINE)], "Conv8 AveragePool8"),
        ([DEQUANTISE, Activation("elu"), (affine(), FINE)], "Activation8"),
        ([(Activation("sigmoid"), Quant(1 / 256, -128)), (Mul(), FINE, 1, 2)], "Activation8"),
        ([(Activation("sigmoid"), NARROW), (Mul(), FINE, 1, 2)], "Activation8 Mul8"),
        ([(MEANS8, FINE)], "AveragePool8"),
        ([DEQUANTISE, HALVE, MEAN, (affine(), FINE)], "MaxPool8 AveragePool8"),
        (
            [(conv8(), FINE), DEQUANTISE, (DEQUANTISE, None, 1), (Add(), None, 3, 4), (RELU, FINE)],
            "Conv8 Add8",
        ),
        ([DEQUANTISE, conv(), (affine(), FINE), (conv8(), FINE)], "Affine Conv Affine8 Conv8"),
    ],
)
def test_int8_rules_keep_saturation_and_lose_only_rounding(steps, expected):
    graph = chain(QUANTISE, *steps, DEQUANTISE)
    assert kinds(rewrite(graph)) == f"Affine8 {expected} Affine"
    found, wanted = (interpreter.run(version, INPUTS) for version in (rewrite(graph), graph))
    assert wanted.std() > 0.1
    np.testing.assert_allclose(found, wanted, atol=2.01 * FINE.scale)


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ((affine(0.5, channels=6), FINE), "Conv8 Concat8 Affine8 Affine"),
        (HALVE, "Affine8 Conv8 Concat8 MaxPool8 Affine"),
    ],
)
def test_a_concatenation_keeps_the_first_scale_only_if_affines_take_up_the_difference(last, expected):
    graph = chain(
        QUANTISE, (conv8(), FINE), (affine(), FINE, 1), (Concat(), None, 3, 2), last, affine(channels=6)
    )
    assert kinds(rewrite(graph)) == f"Affine8 {expected}"
    found, wanted = (interpreter.run(version, INPUTS) for version in (rewrite(graph), graph))
    np.testing.assert_allclose(found, wanted, atol=2.01 * FINE.scale)


@settings(max_examples=200)
@given(graphs(int8=False))
def test_float_graphs_keep_their_meaning(case):
    graph, inputs = case
    assert_same(interpreter.run(rewrite(graph), inputs), interpreter.run(graph, inputs), exact=False)


def unrounded(graph):
    """An int8 graph in float: every tensor saturates as it did, and none is rounded."""
    draft = Draft(graph.input)
    made = {graph.input: graph.input}
    for node in graph.nodes:
        op = folding.real_conv(node.op, node.inputs[0].quant) if isinstance(node.op, form.Conv) else node.op
        op = folding.stored_conv(op, None, None) if isinstance(op, form.Conv) else op
        y = draft.add(op, [made[x] for x in node.inputs], "exact")
        clip = form.Affine.of(y.channels, 1, 0, *real_range(node.output.quant))
        made[node.output] = draft.add(clip, [y], "saturated")
    draft.outputs = {"output": made[graph.output]}
    return draft.graph()


def test_int8_graphs_keep_their_meaning_but_for_rounding():
    changed = 0
    for seed in range(80):
        steps = np.random.default_rng(seed).choice(
            ["conv", "affine", "affine", "concat", "add", "max", "pad", "activation", "product"], 4
        )
        graph, inputs = random_graph(seed, True, list(steps))
        simpler = rewrite(graph)
        changed += kinds(simpler) != kinds(graph)
        found, wanted = (interpreter.run(unrounded(version), inputs) for version in (simpler, graph))
        step = graph.nodes[-1].inputs[0].quant.scale
        np.testing.assert_allclose(found, wanted, atol=step, rtol=0, err_msg=f"seed {seed}")
    assert changed >= 15
