"""The benchmarks' own logic. No test here depends on how fast anything is."""

import json

import numpy as np
import pytest

from support.random_graphs import Builder
from tapedge.graph import form
from tapedge.graph.form import Window
from tapedge_bench import timing
from tapedge_bench.engine import pi_estimate, speed
from tapedge_bench.engine.emulation import TOOLS
from tapedge_calibration.quantise import quantise
from tapedge_export.tflite import to_tflite

MULTIPLIES = 8 * 9 * 2040 + 3 * 8


@pytest.fixture(scope="module")
def graph():
    builder = Builder(np.random.default_rng(0), False, (1, 2048))
    for outputs, width in ((8, 9), (3, 1)):
        weights = builder.rng.normal(size=(outputs, builder.last.channels, width)).astype("f")
        builder.add(form.Conv(weights, np.zeros(outputs, "f"), Window(width)))
        if width > 1:
            builder.add(form.MaxPool(Window(builder.last.length)))
    return quantise(builder.finish(), builder.rng.normal(size=(16, 2048)).astype("f"))


@pytest.fixture
def model(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "TAP_INTERVAL_S", 0)
    (tmp_path / "small-int8.tflite").write_bytes(to_tflite(graph))
    return tmp_path / "small-int8.tflite"


def test_the_json_holds_every_stage_back_end_and_layer(cli, model):
    code, out, _ = cli(
        "bench", "--model", model, "--taps", 20, "--budget-ms", 1e6, "--compare", "--profile", "--json"
    )
    result = json.loads(out)
    assert (code, result["backend"], result["within_budget"]) == (0, "native", True)
    for stages in result["latency_ms"].values():
        assert list(stages) == ["detect", "judge", "total"]
        assert all(0 < each["p50"] <= each["p90"] <= each["p99"] <= each["max"] for each in stages.values())
    native, litert = result["compare"]
    assert result["times_native"] == {
        "native": 1,
        "litert": litert["back_to_back_us"] / native["back_to_back_us"],
    }
    assert result["profile"][-1]["multiplies"] == MULTIPLIES
    assert result["peak_memory_mb"] > 10


def test_a_missed_budget_fails(cli, model):
    code, out, _ = cli("bench", "--model", model, "--taps", 5, "--budget-ms", 0, "--compare", "--profile")
    assert code == 1
    assert "OVER the budget of 0 ms" in out
    assert "litert" in out


def test_a_missing_model_gets_one_sentence(cli):
    code, out, err = cli("bench", "--model", "nowhere.tflite")
    assert (code, out, err.count("\n")) == (1, "", 1)


def test_percentiles_are_times_that_were_measured():
    assert timing.percentiles(np.arange(1.0, 11)) == {"p50": 6, "p90": 10, "p99": 10, "max": 10}


def test_the_speed_table_has_a_row_a_network(model, capsys):
    speed.main(model.parent, seconds=0, paced_rounds=1, plot=model.with_name("plot.png"))
    assert capsys.readouterr().out.splitlines()[2].startswith("| small |")
    assert model.with_name("plot.png").stat().st_size


@pytest.mark.parametrize("board", pi_estimate.BOARDS, ids=lambda board: board.core)
def test_the_pi_estimate_counts_the_multiplies_that_the_network_needs(need, graph, board):
    for tool in TOOLS:
        need(tool)
    executed = sum(block.count * block.multiplies for block in pi_estimate.trace(graph, board))
    assert MULTIPLIES <= executed <= 1.5 * MULTIPLIES
