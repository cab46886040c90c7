"""`tapedge reference`."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.recordings import RATE, knock, knocks, stream, write_table, write_wav
from support.rigs import keep_reference
from tapedge.card.form import Equipment
from tapedge.inspection.judging.reference import load_reference

pytestmark = pytest.mark.usefixtures("own_folders")


def test_a_reference_by_hand_then_on_defects_then_checked(bench):
    def tapping(label, spots):
        def script():
            for _ in range(spots):
                yield 0.3
                for _ in range(5):
                    bench.knock(label)
                    yield 0.7
                yield 1.0
            yield 60

        return script

    def reference(script, *options):
        return bench.run(script, "wing", "--rig", "listen", *options, command="reference")

    assert reference(tapping("sound", 3), "--spots", 3) == 0 and "False calls" in bench.out
    card = load_reference("wing").card
    assert not card.promise and card.equipment == Equipment(microphone=bench.name, pulse_ms=0)
    assert reference(tapping("sound", 3)) == 1 and "already" in bench.err
    assert bench.run(tapping("cracked", 2), "--defects", command="reference") == 1 and "pulse_ms" in bench.err
    assert (
        reference(tapping("cracked", 2), "--defects") == 0 and load_reference("wing").card.promise.flaws == 2
    )
    assert reference(tapping("sound", 1), "--check") == 0 and "drift" in bench.out
    assert reference(tapping("cracked", 1), "--check") == 1 and "FAILED" in bench.out


def test_too_few_spots_are_refused_before_any_tapping(bench):
    assert bench.run(lambda: iter([60]), "--spots", 2, command="reference") == 1
    assert "3" in bench.err and "Tap" not in bench.err


def test_a_reference_from_recordings_or_from_data(cli, tmp_path):
    rng = np.random.default_rng(0)
    for spot in "abc":
        write_wav(Path(f"{spot}.wav"), stream([knock(rng) for _ in range(6)], np.arange(1, 7) * 0.4), RATE)
    assert cli("reference", "plain", "--input", "a.wav", "--input", "b.wav", "--input", "c.wav")[0] == 0
    assert json.loads(cli("run", "--input", "a.wav", "--json", "--taps", 1)[1])["verdict"] == "match"
    for name in ((), ("named",)):
        assert "18 taps on 3 good spots" in cli("reference", *name, "--input", "a.wav", "b.wav", "c.wav")[1]
    assert load_reference().name == "named"
    table = write_table(tmp_path / "d", knocks(20))
    assert cli("reference", "tested", "--input", table)[0] == 0 and load_reference().card.promise.flaws == 20
    table = write_table(tmp_path / "e", knocks(10, ("one", "other")))
    status, _, err = cli("reference", "--input", table)
    assert status == 1 and "--sound" in err


def test_labels_are_respected(cli, tmp_path):
    good, bad = (write_table(tmp_path / name, knocks(15, [name])) for name in ("sound", "cracked"))
    status, _, err = cli("reference", "--input", bad)
    assert status == 1 and "labelled cracked" in err
    assert cli("reference", "--input", good)[0] == 0
    for options in (("--defects", "--input", good), ("--check", "--input", bad)):
        status, _, err = cli("reference", *options)
        assert status == 1 and "are needed, but these are labelled" in err
    status, _, err = cli(
        "reference", "--defects", "--input", write_table(tmp_path / "both", knocks(7, seed=1))
    )
    assert status == 0 and "Left out 7 taps" in err
    assert (load_reference().card.promise.flaws, load_reference().card.promise.classes) == (7, ("cracked",))


def test_rate_window_miss_rate_and_evaluate(cli, tmp_path):
    table, new = write_table(tmp_path / "a", knocks(15)), write_table(tmp_path / "b", knocks(20, seed=1))
    assert cli("reference", "r", "--input", table, "--rate", 24_000, "--window", 1024)[0] == 0
    card = load_reference().card
    assert (card.framing.rate_hz, card.framing.length, card.thresholds.proven) == (24_000, 1024, False)
    assert "9 more flaws" in cli("info", "r")[1]
    assert cli("reference", "r", "--miss-rate", 0.1)[0] == 0 and load_reference().card.thresholds.proven
    for name in ("r", load_reference().path):
        result = json.loads(cli("evaluate", name, new, "--json")[1])
        assert (result["auc"], result["false_pass_rate"]) == (1, 0) and result["verdicts"]["sound"][
            "pass"
        ] >= 14


def test_practice_is_tested_on_simulated_defects_and_displaces_no_real_reference(cli):
    keep_reference("real")
    assert cli("reference", "practice", "--rig", "sim")[0] == 0
    assert cli("reference", "practice", "--defects", "--rig", "sim")[0] == 0
    out = cli("run", "--rig", "sim", "--taps", 20)[1]
    assert "Reference practice" in out and out.count(" match ") > 10
    write_wav(Path("a.wav"), stream([knock(np.random.default_rng(0))], [0.3]), RATE)
    assert "Reference real" in cli("run", "--input", "a.wav")[1]


def test_a_reference_or_a_file_in_the_wrong_place_is_told_where_it_goes(cli):
    keep_reference("skin")
    Path("copy.json").write_bytes(load_reference().path.read_bytes())
    for words, advice in (
        ("run --rig sim --taps 1 --model skin", "give it with --reference"),
        ("run --rig sim --taps 1 --model copy.json", "references/copy.json, and give --reference copy"),
        ("run --rig sim --taps 1 --reference copy.json", "references/copy.json, and give --reference copy"),
        ("calibrate skin --miss-rate 0.1 --out x.json", "`tapedge reference skin` with --miss-rate"),
        ("reference copy.json --rig sim", "put --input before it"),
        ("reference --check --miss-rate 0.1 --rig sim", "cannot go with --check"),
    ):
        status, _, err = cli(*words.split())
        assert status and advice in err
