"""`tapedge record`."""

from pathlib import Path

import pytest

from tapedge.card.form import Equipment
from tapedge.taps.dataset import load_taps
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tap import Framing

pytestmark = pytest.mark.usefixtures("own_folders")


def test_record_counts_good_taps_aloud_and_adds_to_valid_data(bench):
    def with_a_miss():
        yield 0.3
        for bench.under in ("sound", None, "sound", "sound"):
            yield from bench.press(then=0.6)
        yield 60

    def broken_off():
        yield 0.3
        bench.knock("cracked")
        yield 0.15

    assert (
        bench.run(with_a_miss, "d", "--label", "sound", "--specimen", "A", "--taps", 3, command="record") == 0
    )
    assert "3 of 3" in bench.err and "again: the strike was not heard" in bench.err
    assert len(bench.spans("buzzer")) == 1 + 2 + 1 + 3 and bench.spans("green") == []
    assert equipment_of(Path("d")) == Equipment(microphone=bench.name, pulse_ms=8)
    bench.run(broken_off, "d", "--label", "cracked", "--specimen", "B", "--rig", "listen", command="record")
    assert "Added 1 taps" in bench.out and "equipment differs" in bench.err
    taps = load_taps(Path("d"), Framing())
    assert list(zip(taps.labels, taps.specimens, strict=True)) == [("sound", "A")] * 3 + [("cracked", "B")]
    assert len(set(taps.spots)) == 2 and not taps.simulated
    assert equipment_of(Path("d/labels.csv")) == Equipment(microphone=bench.name)


def test_simulated_taps_stay_marked(cli):
    assert cli("record", "d", "--label", "sound", "--specimen", "A", "--taps", 2, "--rig", "sim")[0] == 0
    assert load_taps(Path("d"), Framing()).simulated
    assert "2 simulated taps" in cli("run", "--model", "densenet_int8.tflite", "--input", "d")[1]
    cli("record", "d", "--label", "sound", "--specimen", "A", "--taps", 2, "--rig", "sim")
    assert len(load_taps(Path("d"), Framing())) == 4
    assert cli("reference", "--rig", "sim")[0] == 0 and "SIMULATED" in cli("reference", "--list")[1]


def test_commands_that_start_from_the_same_folder_simulate_other_taps(cli):
    for folder in ("d/one", "d/other"):
        cli("record", folder, "--label", "sound", "--specimen", "A", "--taps", 2, "--rig", "sim")
    assert len(load_taps(Path("d"), Framing())) == 4
