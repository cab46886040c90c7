import numpy as np
import pytest
import torch

from support.random_graphs import ALL_KINDS, random_graph
from tapedge.errors import SettingsError, UnsupportedError
from tapedge.graph import form, interpreter
from tapedge.graph.read import read_graph
from tapedge_bench.engine.zoo import export_float
from tapedge_export.fidelity import sqnr_db
from tapedge_training.authors.densenet import load_authors_densenet
from tapedge_training.networks.architectures import ARCHITECTURES, build_network
from tapedge_training.networks.from_graph import from_graph
from tapedge_training.networks.to_graph import to_graph


def logits(network, inputs):
    with torch.no_grad():
        return network.eval()(torch.from_numpy(inputs)).numpy()


@pytest.mark.parametrize(
    ("arch", "classes", "weights"),
    [
        ("densenet", 7, 57_676),
        ("densenet", 5, 57_464),
        ("plain", 7, 58_031),
        ("resnet", 7, 58_031),
        ("ticnn", 7, 66_183),
    ],
)
def test_sizes_are_the_papers(arch, classes, weights):
    assert sum(weight.numel() for weight in build_network(arch, classes).parameters()) == weights


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("extra", [0, 333])
def test_the_graph_computes_what_the_network_does_at_any_window(arch, extra):
    torch.manual_seed(0)
    window = ARCHITECTURES[arch][1] + extra
    network = build_network(arch, 3, window)
    inputs = np.random.default_rng(0).standard_normal((6, window), np.float32)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            torch.nn.init.normal_(layer.weight)
    network(torch.from_numpy(inputs))
    expected, graph = logits(network, inputs), to_graph(network)
    assert expected.std(axis=0).min() > 0.01
    np.testing.assert_allclose(interpreter.run(graph, inputs), expected, atol=2e-3)
    np.testing.assert_allclose(logits(from_graph(graph, inputs), inputs), expected, atol=2e-3)


def test_a_window_too_short_is_refused():
    with pytest.raises(SettingsError, match="at least 1018 samples"):
        build_network("ticnn", 2, 1017)


def with_dense_layer(graph):
    weights = np.random.default_rng(0).standard_normal((3, *graph.output.shape), np.float32)
    dense = form.Conv(weights, np.full(3, 1e-3, np.float32), form.Window(graph.output.length))
    clip = form.apply(form.Affine.of(graph.output.channels, low=-9), [graph.output], "clip")
    last = form.apply(dense, [clip.output], "dense")
    return form.Graph(graph.input, (*graph.nodes, clip, last), last.output)


@pytest.mark.parametrize("seed", range(60))
def test_any_graph_survives_the_way_to_pytorch_and_back(seed):
    kinds = np.random.default_rng(seed).choice(ALL_KINDS, 1 + seed % 5).tolist()
    graph = with_dense_layer(random_graph(seed, False, kinds)[0])
    inputs = np.random.default_rng(seed).standard_normal((4, graph.input.size), np.float32)
    expected, network = interpreter.run(graph, inputs), from_graph(graph, inputs)
    assert sqnr_db(expected, logits(network, inputs)) > 60
    assert sqnr_db(expected, interpreter.run(to_graph(network), inputs)) > 60


def test_a_front_end_learns_nothing_when_its_network_is_read_back():
    inputs = np.random.default_rng(0).standard_normal((4, 512), np.float32)
    network = from_graph(to_graph(build_network("spectrogram", 2, 512).eval()), inputs)
    filters = [weight for weight in network.body.parameters() if weight.ndim == 4]
    assert {weight.shape[2:] for weight in filters if weight.requires_grad} == {(3, 3)}
    assert not all(weight.requires_grad for weight in filters)


def read_back(folder, *layers):
    inputs = np.random.default_rng(0).standard_normal((16, 1, 64), np.float32)
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Conv1d(1, 4, 8, 8), *layers, torch.nn.Flatten(), torch.nn.Linear(32, 2)
    )
    export_float(network.eval(), inputs[:1], folder / "float.onnx")
    return from_graph(read_graph(folder / "float.onnx"), inputs[:, 0]), torch.from_numpy(inputs[:, 0])


def test_training_cannot_turn_a_layer_norms_variance_negative(tmp_path):
    network, inputs = read_back(tmp_path, torch.nn.LayerNorm(8))
    for weight in network.parameters():
        torch.nn.init.normal_(weight)
    assert network.train()(inputs).isfinite().all()


def test_the_log_in_a_mish_does_not_stop_earlier_layers_learning(tmp_path):
    network, _ = read_back(tmp_path, torch.nn.Mish())
    assert all(weight.requires_grad for weight in network.parameters())


def test_a_graph_with_no_dense_layer_is_refused():
    tap = form.Tensor("tap", 1, 8)
    pool = form.apply(form.MaxPool(form.Window(4, 4)), [tap], "pool")
    with pytest.raises(UnsupportedError, match="dense layer"):
        from_graph(form.Graph(tap, (pool,), pool.output), np.ones((2, 8), np.float32))


@pytest.mark.parametrize(
    ("file", "key"), [("checkpoint.pkl", "logits"), ("checkpoint-adapted.pkl", "logits_adapted")]
)
def test_the_authors_checkpoints_give_their_logits(shared, file, key):
    folder = shared / "models/paper-densenet"
    probes = np.load(folder / "probes.npz")
    found = logits(load_authors_densenet(folder / file), probes["taps"][:16])
    np.testing.assert_allclose(found, probes[key][:16], atol=1e-3)


@pytest.mark.parametrize("file", ["stock-int8.tflite", "stock-int8.onnx"])
def test_an_int8_file_comes_back_close_to_its_float_network(shared, file):
    folder = shared / "models/paper-densenet"
    probes = np.load(folder / "probes.npz")
    taps = probes["taps"][::25]
    assert sqnr_db(probes["logits"][::25], logits(from_graph(read_graph(folder / file), taps), taps)) > 20
