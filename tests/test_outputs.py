"""The one rule for outputs."""

import io
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from support.recordings import listener
from tapedge.card.file import with_card
from tapedge.card.form import Card
from tapedge.errors import SettingsError
from tapedge.files import check_output, write_output
from tapedge.graph.formats.npz import npz_bytes
from tapedge.graph.modelfile import BUNDLED
from tapedge_export.onnx import to_onnx


def picture(size, **options):
    Figure(size).savefig(content := io.BytesIO(), format="png", **options)
    return content.getvalue()


def arrays():
    np.savez(content := io.BytesIO(), version=np.array(1), loads=np.ones(3))
    return content.getvalue()


@pytest.fixture
def foreign(request):
    exported = request.config.rootpath / "tests/graph/exported"
    return {
        "model.float.onnx": (exported / "plain-float.onnx").read_bytes(),
        "model.tflite": (exported / "gated-int8.tflite").read_bytes(),
        "measurements.npz": arrays(),
        "index.html": b"<!doctype html><p>We test with tapedge.",
        "plot.training.png": picture((6, 4)),
        "labels.csv": b"file,label\na.wav,sound\n",
        "package.json": b'{"version":1}',
    }


def test_a_file_that_tapedge_did_not_write_is_never_replaced(tmp_path, foreign):
    for name, content in foreign.items():
        (path := tmp_path / name).write_bytes(content)
        with pytest.raises(SettingsError, match=f"{name} was not written by tapedge"):
            check_output(path)
        with pytest.raises(SettingsError, match="not written by tapedge"):
            write_output(path, b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == foreign


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("train d --out model.tflite", "model.tflite"),
        ("train d --out model.onnx", "model.float.onnx"),
        ("train d --out measurements.npz", "measurements.npz"),
        ("train d --out plot.npz", "plot.training.png"),
        ("teach densenet_int8.tflite d --out model.tflite", "model.tflite"),
        ("adapt densenet_int8.tflite --source d --target d --out model.tflite", "model.tflite"),
        ("calibrate densenet_int8.tflite d --out model.tflite", "model.tflite"),
        ("export model.float.onnx --calibration d --out model.tflite", "model.tflite"),
        ("cut d --out measurements.npz", "measurements.npz"),
        ("report job.db --out index.html", "index.html"),
    ],
)
def test_each_command_checks_its_files_before_it_reads_a_tap(own_folders, foreign, cli, line, name):
    for each, content in foreign.items():
        Path(each).write_bytes(content)
    Path("d/sound").mkdir(parents=True)
    Path("d/sound/damaged.wav").touch()
    status, _, error = cli(*line.split())
    assert status == 1 and error.startswith(f"error: {name} was not written by tapedge")
    assert all(Path(each).read_bytes() == content for each, content in foreign.items())


def test_every_earlier_model_is_kept(tmp_path, foreign, capsys):
    card = Card(classes=("sound", "cracked"))
    models = [
        (BUNDLED / "densenet_int8.tflite").read_bytes(),
        to_onnx(listener()),
        npz_bytes({"centres": np.ones(3)}),
        with_card(foreign["model.float.onnx"], card),
        with_card(foreign["model.tflite"], card),
    ]
    for content in [*models, models[-1], b"last"]:
        check_output(tmp_path / "m")
        write_output(tmp_path / "m", content)
    assert [path.read_bytes() for path in sorted(tmp_path.glob("m.*.bak"))] == models
    assert f"kept as {tmp_path / 'm.1.bak'}" in capsys.readouterr().err


def test_an_empty_file_and_the_first_releases_picture_are_replaced(tmp_path):
    for content in (b"", picture((4.8, 4.4), dpi=110), picture((4.8 * 3, 4.4), dpi=110)):
        (tmp_path / "m.training.png").write_bytes(content)
        write_output(tmp_path / "m.training.png", b"new")
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_what_the_first_release_wrote_counts_as_ours(shared, tmp_path):
    released = shared / "released/0.1.0"
    for name in ("kelm.npz", "kelm.onnx", "images.npz", "network.tflite", "reference.json", "job.csv"):
        (tmp_path / name).write_bytes((released / name).read_bytes())
        write_output(tmp_path / name, b"new")
        assert (tmp_path / f"{name}.1.bak").exists() == (name != "job.csv")
