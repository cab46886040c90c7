import numpy as np
import pytest
from scipy.signal import correlate2d

from support.random_graphs import MORE_KINDS, assert_same, random_graph
from tapedge.graph import form, interpreter
from tapedge.graph.builder import Expression, build, column, concat
from tapedge.graph.form import Window
from tapedge.graph.rewrite import rewrite
from tapedge.graph.unroll import unrolled

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 4, 10)).astype("f")
ROW, COLUMN, WHOLE, LEFT, RIGHT = (RNG.normal(size=s) for s in [10, (4, 1), (4, 10), (5, 4), (10, 3)])


def mean(x, axis):
    return x.mean(axis, keepdims=True)


@pytest.mark.parametrize(
    ("ours", "numpy"),
    [
        (lambda x: 2 - ROW * x / 3 + COLUMN - WHOLE, None),
        (lambda x: -x * x / (abs(x) + 1), None),
        (lambda x: LEFT @ x @ RIGHT, None),
        (lambda x: x.T[1:8:3, -2:].reshape(1, -1), None),
        (lambda x: x[0] + x[:, -1], lambda x: x[:1] + x[:, -1:]),
        (lambda x: x[1] * COLUMN, None),
        (lambda x: x.mean(0) - x + x.mean(1) * x.sum(), lambda x: mean(x, 0) - x + mean(x, 1) * x.sum()),
        (lambda x: column([x.max(0), x.min(1), x.max()]), lambda x: np.r_[x.max(0), x.min(1), x.max()]),
        (lambda x: x.square().log() + x.exp().rsqrt(), lambda x: np.log(x * x) + np.exp(-x / 2)),
        (lambda x: x.relu().sqrt().maximum(x.tanh()), lambda x: np.maximum(np.sqrt(x.clip(0)), np.tanh(x))),
        (lambda x: x.dense(WHOLE.reshape(1, -1), 2), lambda x: (x * WHOLE).sum() + 2),
        (lambda x: x.conv([[[-1, 1]]] * 4, dilation=2, stride=3), lambda x: (x[:, 2:] - x[:, :-2])[:, ::3]),
        (
            lambda x: concat([x.mean_pool(5), x.max_pool(5)]),
            lambda x: [f(x.reshape(4, 2, 5), 2) for f in (np.mean, np.max)],
        ),
        (lambda x: x.take([3, 3, 0], 1).pad(1, 0), lambda x: np.pad(x[:, [3, 3, 0]], ((0, 0), (1, 0)))),
        (
            lambda x: x[0].spectrum(ROW[:6], hop=4),
            lambda x: abs(np.fft.rfft([x[0, :6] * ROW[:6], x[0, 4:] * ROW[:6]], 8)).T ** 2,
        ),
    ],
)
def test_an_expression_means_what_it_means_in_numpy(ours, numpy):
    found = interpreter.run(build(ours(Expression.input(4, 10))), X)
    np.testing.assert_allclose(found, [np.ravel((numpy or ours)(x)) for x in X], rtol=1e-4, atol=1e-5)


def test_a_window_over_an_image_is_a_two_dimensional_correlation():
    window = Window.over_image(Window(2, pad=(1, 0)), Window(3, 2, pad=(1, 1)), columns=5)
    conv = form.Conv(np.float32(ROW[None, None, :6]), np.zeros(1, "f"), window)
    found = interpreter.run(build(Expression.input(1, 40).then(conv)), X[0])
    padded = np.pad(X[0].reshape(8, 5), ((1, 0), (1, 1)))
    np.testing.assert_allclose(
        found[0], correlate2d(padded, ROW[:6].reshape(2, 3), "valid")[:, ::2].ravel(), 1e-5
    )


@pytest.mark.parametrize("seed", range(10))
def test_an_int8_network_keeps_its_bits_among_float_parts(seed):
    network, inputs = random_graph(seed, int8=True)
    x = Expression.input(1, network.input.size)
    graph = build({"doubled": x.call(network) * 2, "peak": abs(x).max(), "scores": x.call(network)})
    found = interpreter.outputs(graph, inputs)
    np.testing.assert_array_equal(found["scores"], interpreter.run(network, inputs))
    np.testing.assert_array_equal(found["doubled"], 2 * found["scores"])
    np.testing.assert_array_equal(found["peak"][:, 0], abs(inputs).max((1, 2)))
    np.testing.assert_array_equal(interpreter.run(graph.joined(), inputs), np.hstack(list(found.values())))


def test_two_graphs_that_take_the_same_spectrum_share_it():
    x = Expression.input(1, 64)
    parts = [
        build(reduce((x * 2 + 1).spectrum(np.hanning(64)))) for reduce in (Expression.max, Expression.mean)
    ]
    both = build(concat([x.call(part) for part in parts]))
    assert sum(isinstance(node.op, form.Spectrum) for node in both.nodes) == 1


@pytest.mark.parametrize("seed", range(8))
def test_an_unrolled_recurrence_gives_the_same_states(seed):
    graph, inputs = random_graph(seed, False, ["recurrent", "recurrent"])
    plain = unrolled(graph)
    assert not any(isinstance(node.op, form.Recurrent) for node in plain.nodes)
    assert_same(interpreter.run(plain, inputs), interpreter.run(graph, inputs), exact=False)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("kind", MORE_KINDS.split())
def test_rewrites_keep_the_meaning_of_each_operator(kind, int8):
    for seed in range(5):
        graph, inputs = random_graph(seed, int8, ["pad", kind, "slice"])
        expected = interpreter.run(graph, inputs)
        found = interpreter.run(rewrite(graph), inputs)
        np.testing.assert_allclose(found, expected, atol=abs(expected).max() * (0.05 if int8 else 1e-5))
