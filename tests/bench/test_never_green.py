import re

from support.recordings import RATE, knocks, listener, stream, write_table, write_wav
from tapedge_bench.verdicts import never_green
from tapedge_export.tflite import to_tflite


def test_no_bad_tap_is_green_for_a_model_that_only_knows_one_frequency(tmp_path, capsys):
    (model := tmp_path / "model.tflite").write_bytes(to_tflite(listener()))
    train, test = (
        write_table(tmp_path / "train", knocks(40)),
        write_table(tmp_path / "test", knocks(10, seed=1)),
    )
    foreign = write_table(tmp_path / "foreign", knocks(5, ["cracked"], seed=2))
    write_wav(tmp_path / "noise/hiss.wav", stream([], [], 1.0, noise=0.01), RATE)
    never_green.main(model, train, test, tmp_path / "noise", [foreign])
    rows = {
        name: cells.split(" | ")
        for name, cells in re.findall(r"^\| (.*?) \| (.*) \|$", capsys.readouterr().out, re.M)
    }
    for name in ("speech-like sound", "bursts of noise", "beeps and pings", "silence and misses"):
        assert rows[name] == ["500", "0", "0"]
    for name in ("second hit after 12-40 ms", "dropout to zero", "heavy clipping", "gain +12 dB, limiter"):
        assert rows[name] == ["0"] * 4
    assert int(rows["as recorded"][1]) >= 9
