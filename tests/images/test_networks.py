"""A user's own network of images, from `calibrate` or `export` to a report."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from support.textures import texture, write_set
from tapedge.card.file import read_card
from tapedge.graph.read import read_listing
from tapedge.images.judge import load_image_judge
from tapedge.images.network_input import NetworkInput
from tapedge_bench.engine.zoo import export_float

ORDER = ("pore", "sound", "crack")
MEAN, STD = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("known"), count=20)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """It takes 40 x 32 colour pixels, scaled as for ImageNet."""
    torch.manual_seed(0)
    rng, labels = np.random.default_rng(5), torch.arange(90) % 3
    images = [Image.fromarray(texture(ORDER[label], rng)).resize((40, 32), 2) for label in labels]
    x = torch.from_numpy((np.float32(images)[:, None] / 255 - MEAN) / STD)
    layers = (
        nn.Conv2d(3, 8, 3, 2),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
    )
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(80):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimiser.step()
    export_float(model.eval(), x[:1].numpy(), path := tmp_path_factory.mktemp("network") / "float.onnx")
    return path


@pytest.mark.parametrize(
    "command", ["calibrate {} {} --out a.onnx", "export {} --calibration {} --out a.tflite"]
)
def test_it_gets_a_card_and_works_in_every_command(cli, network, data, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    model, unseen = command.split()[-1], write_set(tmp_path / "unseen", count=10, seed=1)
    code, said, _ = cli(*command.format(network, data).split(), "--held-out")
    assert code == 0 and "Pixels are scaled to" in said and read_card(tmp_path / model).classes == ORDER
    assert read_listing((tmp_path / model).read_bytes()).input_shape == (1, 3, 32, 40)

    rates = json.loads(cli("evaluate", model, unseen, "--json")[1])
    assert rates["accuracy"] > 0.9 and rates["false_pass_rate"] == 0 and rates["sound_pass_rate"] >= 0.5
    lines = cli("run", "--model", model, "--input", "unseen/crack", "--json", "--log", "job.db")[1]
    assert [json.loads(line)["verdict"] for line in lines.splitlines()].count("defect") >= 7
    assert cli("report", "job.db", "--model", model, "--out", "job.html")[0] == 0
    assert (
        json.loads(cli("bench", "--model", model, "--taps", "20", "--budget-ms", "1e6", "--json")[1])[
            "backend"
        ]
        == "native"
    )

    Image.fromarray(np.uint8(np.indices((48, 48)).sum(0) % 2 * 255)).save("chequered.png")
    assert load_image_judge(tmp_path / model).judge_file(tmp_path / "chequered.png").verdict == "unsure"


def test_stated_scaling_is_kept_through_export(cli, network, data, tmp_path):
    stated = "--mean", "0.485,0.456,0.406", "--std", "0.226"
    assert cli("calibrate", network, data, "--out", tmp_path / "a.onnx", *stated)[0] == 0
    code, said, _ = cli("export", tmp_path / "a.onnx", "--calibration", data, "--out", tmp_path / "b.onnx")
    assert code == 0 and "60 calibration images" in said
    fed = load_image_judge(tmp_path / "b.onnx", "onnxruntime").recipe.network
    assert (fed.mean, fed.std) == ((0.485, 0.456, 0.406), (0.226,) * 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mean 0.5,0.5", "one number, or three"),
        ("--std 0", "one number, or three"),
        ("--mean nan", "one number, or three"),
        ("--scaling peak", "are for taps"),
        ("--mean 90", "check --level, --mean and --std"),
    ],
)
def test_wrong_scaling_is_refused(cli, network, data, tmp_path, options, message):
    code, _, complaint = cli("calibrate", network, data, "--out", tmp_path / "a.onnx", *options.split())
    assert code == 1 and message in " ".join(complaint.split()) and not (tmp_path / "a.onnx").exists()


def test_without_labels_the_scaling_must_be_stated(cli, network, data, tmp_path):
    command = "export", network, "--calibration", data.parent / "sound", "--out", tmp_path / "a.onnx"
    code, _, complaint = cli(*command)
    assert code == 1 and "Say how with --mean" in " ".join(complaint.split())
    assert cli(*command, "--mean", "0.45", "--std", "0.226")[0] == 0


@pytest.mark.parametrize(
    ("shape", "axes"), [((1, 3, 2, 4), (2, 0, 1)), ((1, 2, 4, 3), (0, 1, 2)), ((3, 2, 4), (2, 0, 1))]
)
def test_colours_go_where_the_inputs_shape_puts_them(tmp_path, shape, axes):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    found = NetworkInput.of_shape(shape).changed(level=255).read(tmp_path / "a.png")
    np.testing.assert_allclose(found, pixels.transpose(axes).ravel(), atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 2048), (1, 5, 32, 32), (2, 3, 32, 32), (1, 2, 9000)])
def test_other_inputs_are_no_image(shape):
    assert NetworkInput.of_shape(shape) is None
