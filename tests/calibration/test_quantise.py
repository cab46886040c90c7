import tracemalloc

import numpy as np
import pytest

from support.exporting import Net, writable
from support.random_graphs import ALL_KINDS, random_graph
from tapedge.errors import DataError, ModelError
from tapedge.graph import arithmetic, form, interpreter
from tapedge.graph.builder import Expression, build
from tapedge.graph.form import Window
from tapedge.graph.read import read_graph
from tapedge_calibration.quantise import encoding, quantise, ranges, weights
from tapedge_calibration.quantise.conversion import Conversion
from tapedge_calibration.quantise.sample import MOST_TAPS, choose_sample
from tapedge_export.fidelity import sqnr_db
from tapedge_export.network import stock_outputs
from tapedge_export.tflite import to_tflite

UNEVEN = np.logspace(-2, 2, 8)


def noise(graph, count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, graph.input.size), np.float32)


def held_out_db(graph, gain=1.0):
    """In stock LiteRT, on other inputs than it was calibrated on."""
    probes = gain * noise(graph, 30, seed=1)
    return sqnr_db(
        interpreter.run(graph, probes), stock_outputs(to_tflite(quantise(graph, noise(graph, 60))), probes)
    )


def dense_block():
    net = Net(1, 128)
    first = net.conv(8, 9, UNEVEN)
    net.norm(UNEVEN)
    net(form.Concat(), net.conv(8, 3, UNEVEN[::-1]), first)
    net.norm(np.concatenate([UNEVEN[::-1], UNEVEN]))
    net.conv(4, 3)
    return net.graph


def residual():
    net = Net(1, 128)
    first = net.conv(4, 9, UNEVEN[::2])
    net.norm(UNEVEN[::2])
    gains = np.concatenate([UNEVEN[::2], UNEVEN[1::2]])
    net.conv(8, 3, gains)
    branch = net(form.MaxPool(Window(2, 2)))
    net(form.Slice(range(4), range(0, 128, 2)), first)
    net(form.Add(), branch, net(form.Pad(channels=(0, 4))))
    net.norm(gains)
    net.conv(4, 3)
    return net.graph


def relu_before_norm():
    net = Net(1, 128)
    net.conv(8, 9, UNEVEN)
    net(form.MaxPool(Window(2, 2)))
    net(form.Affine.of(8, low=0))
    net(form.Affine.of(8, np.tile([1, -1], 4) / UNEVEN, net.rng.normal(size=8)))
    net.conv(4, 3)
    return net.graph


def relu6():
    net = Net(1, 128)
    net.conv(8, 9, np.linspace(0.1, 8, 8), low=0, high=6)
    net.conv(4, 3)
    return net.graph


def leaky_and_gated():
    net = Net(1, 128)
    net.conv(8, 9, UNEVEN)
    x = net(form.Activation("leaky", 0.1))
    net(form.AveragePool(Window(128)))
    net(form.Affine.of(8, 1 / UNEVEN))
    net(form.Mul(), x, net(form.Activation("sigmoid")))
    net(form.Affine.of(8, 1 / UNEVEN))
    net.conv(4, 3)
    return net.graph


def test_no_steps_are_spent_where_an_activation_is_flat(monkeypatch):
    net = Net(1, 128)
    net.conv(8, 9, 30.0)
    net(form.Activation("tanh"))
    net.conv(4, 3)
    narrowed = held_out_db(net.graph)
    monkeypatch.setattr(encoding, "FLAT", -1)
    assert narrowed > held_out_db(net.graph) + 4


@pytest.mark.parametrize("build", [dense_block, residual, relu_before_norm, relu6, leaky_and_gated])
def test_channels_of_very_different_sizes_each_get_the_whole_range(build):
    assert held_out_db(build()) > 29
    assert b"mum" not in to_tflite(quantise(build(), noise(build(), 60))), (
        "a bound needs an operator of its own"
    )


def test_random_graphs_of_every_operator():
    graphs = [writable(random_graph(seed, int8=False)[0]) for seed in range(120)]
    found = [held_out_db(graph) for graph in graphs if max(x.size for x in graph.readers()) < 5000]
    assert len(found) > 60 and np.median(found) > 34 and np.quantile(found, 0.05) > 20


def test_random_graphs_with_images_and_float_parts():
    kinds = [["conv2d", *np.random.default_rng(seed).choice(ALL_KINDS, 3)] for seed in range(50)]
    graphs = [writable(random_graph(seed, False, each)[0]) for seed, each in enumerate(kinds)]
    found = [held_out_db(graph) for graph in graphs if max(x.size for x in graph.readers()) < 5000]
    assert len(found) > 18 and np.median(found) > 32 and np.quantile(found, 0.05) > 20


def layer_norm(x):
    centred = x - x.mean(0)
    return centred * (centred.square().mean(0) + 1e-5).rsqrt()


@pytest.mark.parametrize(
    ("middle", "in_float", "first_in_int8"),
    [
        (lambda x: (x.square().mean_pool(4) + 1e-6).log(), ("the front end",), False),
        (lambda x: (x[0].spectrum(np.hanning(6), 4, 16) + 1e-6).log(), ("the front end",), False),
        (layer_norm, ("the normalisation",), True),
        (lambda x: (x.exp() + 1).log(), ("the log layer",), True),
        (
            lambda x: x.then(form.Recurrent("gru", np.ones((6, 2), "f"), np.zeros(6, "f"))),
            ("the GRU",),
            False,
        ),
    ],
)
def test_what_int8_would_spoil_stays_in_float_and_no_more(middle, in_float, first_in_int8):
    rng = np.random.default_rng(0)
    x = middle(Expression.input(1, 64).conv(rng.normal(0, 0.3, (6, 1, 5))))
    graph = build(x.conv(rng.normal(size=(4, x.shape[0], 3))))
    conversion = Conversion(graph, noise(graph, 60))
    first, *_, last = (bool(x.output.quant) for x in conversion.graph.nodes if isinstance(x.op, form.Conv))
    assert (conversion.part.in_float, first, last) == (in_float, first_in_int8, True)
    assert held_out_db(graph) > 25


def test_channels_that_calibration_barely_woke_have_room(monkeypatch):
    """Each channel answers to a rare spike of its own, and a depthwise filter passes that on."""
    net = Net(64, 4)
    net(form.Conv(np.eye(64, dtype="f")[..., None], np.full(64, -1, "f"), Window(1), low=0))
    down_an_image = Window.over_image(Window(3, pad=(1, 1)), Window(1), 1)
    net(form.Conv(np.ones((64, 1, 3), "f"), np.zeros(64, "f"), down_an_image, 64))
    net.conv(8, 1)
    inputs = np.float32(net.rng.exponential(0.3, (232, 256)) ** 2)

    def found_db():
        rounded = interpreter.run(quantise(net.graph, inputs[:32]), inputs[32:])
        return sqnr_db(interpreter.run(net.graph, inputs[32:]), rounded)

    both = found_db()
    monkeypatch.setattr(ranges, "_passed_on", lambda *_: 0)
    one = found_db()
    monkeypatch.setattr(ranges, "MOST_GROWTH", 1)
    assert both > one + 1 > found_db() + 2


def test_louder_taps_have_room():
    assert held_out_db(dense_block(), gain=10 ** (3 / 20)) > 29


def test_levelled_taps_are_given_no_room_that_they_cannot_use():
    graph = dense_block()
    taps = noise(graph, 20)
    assert choose_sample(graph, taps, 0).louder
    assert not choose_sample(graph, taps / taps.std(1, keepdims=True), 0).louder
    assert not choose_sample(graph, taps / np.abs(taps).max(1, keepdims=True), 0).louder


def test_batch_norm_in_a_dense_block_has_nothing_to_round():
    graph = quantise(dense_block(), noise(dense_block(), 20))
    norms = [node for node in graph.nodes[1:-1] if isinstance(node.op, form.Affine)]
    assert len(norms) == 2
    for node in norms:
        source, target = node.inputs[0].quant, node.output.quant
        steps = np.array([node.op.scale * source.scale, node.op.shift]) / target.scale
        np.testing.assert_allclose(steps, np.rint(steps), atol=1e-3)
        assert isinstance(arithmetic.affine_step(node.op, source, target), arithmetic.FixedPoint)


def test_silence_falls_on_a_step_when_taps_have_quiet_tails():
    net = Net(1, 512)
    rest = net.conv(8, 5)
    net.norm()
    net(form.Concat(), net.conv(2, 3), rest)
    net.norm()
    taps = noise(graph := net.head(), 30) * np.exp(-np.arange(512) / 20)
    conversion = Conversion(graph, taps)
    first = conversion.source.nodes[0]
    chosen = conversion.encodings[first.output]
    steps = chosen.encode(first.op.bias) / chosen.quant.scale
    assert np.mean(np.abs(steps - np.rint(steps)) < 1e-3) > 0.7


def test_dead_and_constant_channels_stay_within_what_xnnpack_takes():
    net = Net(1, 64)
    net.conv(4, 3, [1, 0, 1e-9, 1e6])
    net(form.Concat(), net.last, net.input)
    net(form.Affine.of(5, [1, 1, 1, 0, 1], [0, -1, 1e3, 2, -1e3], low=0))
    net.conv(4, 3, [1e-3, 0, 1e-3, 1e-3], low=0)
    assert held_out_db(net.head()) > 30


def test_a_layer_with_a_channel_that_never_wakes_reads_back_in_int8():
    net = Net(2, 64)
    net(form.Conv(np.float32([[[1, 2, 1]], [[0, 0, 0]]]), np.float32([0, -1]), Window(3), 2, low=0))
    net.conv(4, 3)
    written = read_graph(to_tflite(quantise(net.graph, noise(net.graph, 20))))
    assert [bool(x.output.quant) for x in written.nodes if isinstance(x.op, form.Conv)] == [True, True]


@pytest.mark.parametrize("block", [31, 16, 8])
def test_compensated_rounding_beats_the_nearest_in_blocks_too(monkeypatch, block):
    rng = np.random.default_rng(0)
    x = np.rint(rng.normal(0, 4, (30, 1, 400)).cumsum(axis=2))
    node = form.apply(
        form.Conv(np.float32(rng.normal(size=(4, 1, 31))), np.zeros(4, "f"), Window(31)),
        [form.Tensor("x", 1, 400)],
        "y",
    )
    wanted = interpreter.evaluate(node, [np.float32(x)])

    def error():
        rounded, gains, bias = weights.fit_weights(node.op, [x], [wanted])
        sums = np.einsum("ok,ntk->not", rounded[:, 0], interpreter.windows(x, Window(31), 0)[:, 0])
        return (sums + bias[:, None]) * gains[:, None] - wanted

    monkeypatch.setattr(weights, "MOST_INPUTS", block)
    compensated = error()
    monkeypatch.setattr(weights, "MOST_INPUTS", 32)
    monkeypatch.setattr(weights, "_round_in_turn", lambda exact, *_: np.rint(exact))
    assert compensated.std() < error().std() / 3 and abs(compensated.mean()) < 0.05


def test_a_large_set_is_sampled_in_bounded_memory_and_keeps_its_loudest_tap(tmp_path):
    graph = relu6()
    taps = np.lib.format.open_memmap(tmp_path / "taps.npy", "w+", np.float32, (100_000, 128))
    taps[:] = noise(graph, 100_000)
    taps[54_321, 7] = 99
    tracemalloc.start()
    chosen = np.concatenate(choose_sample(graph, taps, 0).batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(chosen) == MOST_TAPS and chosen.max() == 99 and peak < taps.nbytes / 5


@pytest.mark.parametrize(
    ("taps", "message"),
    [
        (np.ones((3, 128)), "at least 8 taps"),
        (np.ones((9, 127)), "takes 128 values"),
        (np.zeros((9, 128)), "all the same"),
        (np.full((9, 128), np.nan), "not finite"),
        (np.eye(128) * 9e19, "overflow the layer 'layer0'"),
    ],
)
def test_useless_taps_are_refused(taps, message):
    with pytest.raises(DataError, match=message):
        quantise(dense_block(), taps)


def test_an_int8_graph_is_refused():
    taps = noise(relu6(), 9)
    with pytest.raises(ModelError, match="already int8"):
        quantise(quantise(relu6(), taps), taps)
