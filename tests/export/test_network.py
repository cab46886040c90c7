import numpy as np
import pytest

from support.exporting import Net, in_tflite_runtime, without_xnnpack
from support.recordings import knocks, listener
from tapedge.card.form import Card, Thresholds
from tapedge.engine.native import compile_graph
from tapedge.errors import ModelError
from tapedge.graph import form, interpreter
from tapedge.graph.form import Window
from tapedge.graph.read import read_graph
from tapedge_calibration.quantise import quantise
from tapedge_export.carry import carried_over
from tapedge_export.fidelity import agreement, compare, sqnr_db
from tapedge_export.network import export_network, stock_outputs
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite


@pytest.fixture(scope="module")
def paper(shared):
    folder = shared / "models" / "paper-densenet"
    probes = np.load(folder / "probes.npz")
    graph = quantise(read_graph(folder / "float.onnx"), np.load(folder / "calibration.npy"))
    return graph, probes["taps"], probes["logits"]


RUNS = {
    "litert": lambda graph, taps, _: stock_outputs(to_tflite(graph), taps),
    "litert without xnnpack": lambda graph, taps, _: without_xnnpack(to_tflite(graph), taps),
    "tflite-runtime": lambda graph, taps, folder: in_tflite_runtime(folder, [(to_tflite(graph), taps)])[0],
    "onnxruntime": lambda graph, taps, _: stock_outputs(to_onnx(graph), taps),
    "native": lambda graph, taps, _: np.array(
        list(map(compile_graph(read_graph(to_tflite(graph))).run, taps))
    ),
}


@pytest.mark.parametrize("runtime", RUNS)
def test_the_papers_densenet_is_true_in_every_runtime(paper, runtime, tmp_path):
    graph, taps, exact = paper
    found = RUNS[runtime](graph, taps, tmp_path)
    assert sqnr_db(exact, found) >= 35 and agreement(exact, found) >= 0.975


def fragile():
    """Its class is a small difference between two large, equal signals."""
    net = Net(2, 16)
    net(form.Conv(np.float32([[1e3, 1], [1e3, -1]])[..., None], np.zeros(2, "f"), Window(1)), name="spread")
    net(form.MaxPool(Window(16)))
    net(form.Conv(np.float32([[1, -1], [-1, 1]])[..., None], np.zeros(2, "f"), Window(1)), name="compare")
    return net.graph, net.rng.normal(size=(100, 32)).astype(np.float32)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_file_that_loses_accuracy_is_refused_and_the_layer_named(tmp_path, labelled):
    graph, taps = fragile()
    (out := tmp_path / "model.tflite").write_bytes(b"the old model")
    with pytest.raises(ModelError, match=r"under 99% of float accuracy.*at fault are 'spread' \(Conv"):
        export_network(graph, out, taps, labels=interpreter.run(graph, taps).argmax(1) if labelled else None)
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == b"the old model"


def test_a_layer_that_int8_spoils_stays_in_float_and_is_named(tmp_path):
    net = Net(2, 16)
    net(form.Conv(np.float32([[1e3, 1], [1e3, -1]])[..., None], np.zeros(2, "f"), Window(1)), name="spread")
    net(
        form.Conv(np.float32([[1, -1], [-1, 1]])[..., None], np.zeros(2, "f"), Window(1), low=0),
        name="compare",
    )
    net(form.MaxPool(Window(2, 2)))
    net.conv(2, 8, 9.0, pad=False)
    taps, out = net.rng.normal(size=(100, 32)).astype(np.float32), tmp_path / "model.tflite"
    fidelity = export_network(net.graph, out, taps)
    assert fidelity.sqnr_db > 30 and "Kept in float: the layer 'spread'" in fidelity.summary()
    assert [bool(x.output.quant) for x in read_graph(out).nodes if isinstance(x.op, form.Conv)][-2:] == [0, 1]


def test_one_wild_tap_does_not_ruin_the_others(tmp_path):
    taps = knocks(20)
    windows = taps.windows.copy()
    windows[3] *= 1e4
    fidelity = export_network(
        listener(), tmp_path / "model.onnx", windows, labels=taps.targets(["sound", "cracked"])
    )
    assert fidelity.accuracy == fidelity.float_accuracy == 1


def test_the_figures_are_those_of_the_written_file(tmp_path):
    others, out = knocks(5, seed=1).windows, tmp_path / "new" / "MODEL.TFLITE"
    fidelity = export_network(
        listener(), out, knocks(8).windows, held_out=others, labels=np.repeat([0, -1, 1, 0], [4, 1, 4, 1])
    )
    expected = sqnr_db(interpreter.run(listener(), others), stock_outputs(out.read_bytes(), others))
    assert fidelity.sqnr_db == pytest.approx(expected, abs=0.01) and fidelity.size_bytes == out.stat().st_size
    assert (
        "on 10 held-out taps" in fidelity.summary() and "accuracy 88.9% (float 88.9%)" in fidelity.summary()
    )


@pytest.mark.parametrize(("wrong", "acceptable"), [(1, True), (2, False)])
def test_the_limit_is_99_percent(wrong, acceptable):
    exact = np.full((100, 1), 9.0)
    found = np.where(np.arange(100)[:, None] < wrong, -9, exact)
    assert compare(exact, found, np.ones(100, int), False, 0, True).acceptable == acceptable


@pytest.mark.parametrize("label", [0, 1])
def test_a_tie_counts_half_whichever_class_comes_first(label):
    exact, labels = np.eye(2)[[label] * 50], np.full(50, label)
    assert compare(exact, np.vstack([exact[1:], [0.5, 0.5]]), labels, False, 0, True).acceptable
    assert compare(exact, exact * 0, labels, False, 0, True).accuracy == 0.5


def test_without_labels_a_broken_tie_costs_nothing_and_a_sure_answer_counts():
    def acceptable(changed):
        exact = np.array([[30.0, 0]] * 97 + [changed] * 3)
        return compare(exact, np.vstack([exact[:97], exact[97:, ::-1]]), None, False, 0, True).acceptable

    assert acceptable([5.01, 5]) and not acceptable([5, 0])


def test_a_carried_threshold_passes_nothing_that_float_did_not():
    card = Card(classes=("sound", "cracked"), sound=("sound",), thresholds=Thresholds(green=(2,), red=0))
    exact = np.stack([np.linspace(-10, 10, 500), np.zeros(500)], axis=1)
    found = exact + np.random.default_rng(0).normal(0, 0.2, exact.shape)
    carried = carried_over(card, exact, found)
    margins = found[:, 0] - found[:, 1]
    assert margins[exact[:, 0] < 2].max() < carried.thresholds.green[0] < 3
    assert carried.thresholds.allowance == pytest.approx(carried.thresholds.green[0] - 2)
    assert carried_over(card, exact, exact).thresholds == card.thresholds
