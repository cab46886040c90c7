import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from support.textures import BLURS, texture, write_set
from tapedge.card.file import read_card, with_card
from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.images.dataset import ImageSet
from tapedge.images.judge import load_image_judge
from tapedge.images.read import Picture
from tapedge.images.recipe import ImageRecipe
from tapedge_calibration.image_model import fit_image_model
from tapedge_training.train.images import train_images


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("known"))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("unseen"), count=20, seed=1)


@pytest.fixture(scope="module")
def model(data):
    train_images(data, data.with_name("model.npz"))
    return data.with_name("model.npz")


def verdicts(model, folder):
    judge = load_image_judge(model)
    return Counter(judge.judge_file(file).verdict for file in folder.iterdir())


@pytest.mark.parametrize("arch, suffix", [("rsae-kelm", "npz"), ("kelm", "onnx"), ("auto", "npz")])
def test_train_run_evaluate_export_and_bench(cli, data, unseen, tmp_path, arch, suffix):
    model = tmp_path / f"a.{suffix}"
    code, out, _ = cli("train", data, "--arch", arch, "--out", model)
    assert code == 0
    assert "whole specimens left out" in " ".join(out.split())
    assert ("RSAE" in read_card(model).origin) == (arch == "rsae-kelm") or arch == "auto"

    code, out, _ = cli("run", "--model", model, "--input", unseen.parent / "crack", "--json")
    lines = [json.loads(line) for line in out.splitlines()]
    assert (code, [line["label"] for line in lines]) == (0, ["crack"] * 20)
    assert {line["verdict"] for line in lines} <= {"defect", "unsure"}

    report = json.loads(cli("evaluate", model, unseen, "--json")[1])
    assert (report["count"], report["accuracy"], report["false_pass_rate"]) == (60, 1, 0)
    assert report["undecided_rate"] < 0.15

    other = tmp_path / ("b.onnx" if suffix == "npz" else "b.npz")
    assert cli("export", model, "--out", other)[0] == 0
    assert json.loads(cli("evaluate", other, unseen, "--json")[1])["confusion"] == report["confusion"]
    assert "crack" in cli("info", other)[1]


def test_bench_times_an_image_model(cli, model):
    code, out, _ = cli("bench", "--model", model, "--budget-ms", 10_000, "--json")
    assert code == 0
    assert "features" in out


def test_a_few_sound_images_earn_no_pass(unseen, tmp_path):
    table = write_set(tmp_path, ("sound", "pore"), count=10)
    table.write_text(re.sub(r"sound/0[1-36-8].*\n", "", table.read_text()))
    train_images(table, tmp_path / "few.npz")
    assert "more flaws" in read_card(tmp_path / "few.npz").promise.lacking
    assert verdicts(tmp_path / "few.npz", tmp_path / "sound")["pass"] == 0
    assert verdicts(tmp_path / "few.npz", unseen.parent / "crack").keys() <= {"defect", "unsure"}


def test_only_sound_images_are_green(model, unseen):
    found = {label: verdicts(model, unseen.parent / label) for label in BLURS}
    assert found["sound"]["match"] >= 17  # Twelve flaws earn no pass.
    assert {*found["pore"], *found["crack"]} <= {"defect", "unsure"}
    assert min(found["pore"]["defect"], found["crack"]["defect"]) >= 17


def test_a_model_of_defects_alone_never_passes(tmp_path, unseen):
    card = train_images(write_set(tmp_path, ("pore", "crack"), 15), tmp_path / "a.npz", "kelm")
    assert card.sound == ()
    for label in BLURS:
        assert set(verdicts(tmp_path / "a.npz", unseen.parent / label)) <= {"defect", "unsure"}


def test_blank_and_foreign_images_are_unsure(model):
    judge, rng = load_image_judge(model), np.random.default_rng(0)
    y, x = np.mgrid[:48, :48]
    sound = texture("sound", rng)
    foreign = [
        rng.integers(0, 256, x.shape),
        x * 5,
        (x + y) % 2 * 255,
        (x + y == 0) * 255,
        sound // 8,
        sound * (x < 30),
    ]
    for images, reason in (([x * 0, x * 0 + 255], "blank"), (foreign, "unlike")):
        for image in images:
            judgement = judge.judge(Picture(image.astype(np.float32)))
            assert judgement.verdict == "unsure"
            assert reason in judgement.reason


@pytest.mark.parametrize("preprocess", [False, True])
def test_colour_mapped_screenshots_are_cropped_in_training_and_in_judging(tmp_path, preprocess):
    for name, seed in (("known", 0), ("unseen", 1)):
        for file in write_set(tmp_path / name, ("pore", "crack"), 15, seed).parent.glob("*/*.png"):
            screen = np.random.default_rng(0).integers(0, 256, (70, 90, 4), np.uint8)
            screen[5:53, 20:68] = colormaps["jet"](np.asarray(Image.open(file)), bytes=True)
            Image.fromarray(screen).save(file)
    train_images(tmp_path / "known", tmp_path / "a.npz", "kelm", crop="20, 5, 68, 53", preprocess=preprocess)
    judge = load_image_judge(tmp_path / "a.npz")
    assert (judge.recipe.size, judge.recipe.preprocess) == ((48, 48), preprocess)
    assert all(judge.judge_file(file).label == file.parent.name for file in tmp_path.glob("unseen/*/*.png"))


BLUE, RED = np.array([-15, 0, 39]), np.array([50, -25, 0])  # neither changes the brightness


def write_tinted(folder, tint, patch, seed):
    """Sound images in one tint, with a patch of 5 x 5 pixels in another."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for number in range(30):
        tints = np.tile(tint * rng.uniform(0.9, 1.1), (48, 48, 1))
        tints[10:15, 10:15] = tints[0, 0] if patch is None else patch
        pixels = np.rint(texture("sound", rng)[..., None] + tints).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("arch", ["kelm", "auto"])
@pytest.mark.parametrize("tint", [0 * BLUE, BLUE], ids=["grey", "blue"])
def test_a_defect_that_only_its_colour_shows_never_passes(tmp_path, arch, tint):
    write_set(tmp_path / "known", ("pore",)).unlink()
    write_tinted(tmp_path / "known/sound", tint, None, 0)
    train_images(tmp_path / "known", model := tmp_path / "a.npz", arch)
    assert verdicts(model, write_tinted(tmp_path / "plain", tint, None, 1))["pass"] >= 24
    assert verdicts(model, write_tinted(tmp_path / "red", tint, RED, 2)).keys() <= {"defect", "unsure"}


def test_a_class_is_learnt_from_its_colour(tmp_path):
    write_tinted(tmp_path / "known/sound", BLUE, None, 0)
    write_tinted(tmp_path / "known/rust", BLUE, RED, 1)
    assert "colour" in train_images(tmp_path / "known", tmp_path / "a.npz").origin
    assert verdicts(tmp_path / "a.npz", write_tinted(tmp_path / "red", BLUE, RED, 2))["defect"] >= 24


def test_one_fold_measures_on_a_fifth_and_still_learns_from_all(data, unseen, tmp_path):
    card = train_images(data, tmp_path / "a.npz", "kelm", folds=1)
    assert 15 <= card.measured.count <= 20 and card.measured.accuracy == 1
    assert len(load_image_judge(tmp_path / "a.npz").model.centres) > 90
    # Green starts at the lowest of five held-out sound images.
    assert verdicts(tmp_path / "a.npz", unseen.parent / "sound")["match"] >= 12
    assert set(verdicts(tmp_path / "a.npz", unseen.parent / "pore")) <= {"defect", "unsure"}


def test_without_specimens_the_card_says_that_the_accuracy_may_flatter(tmp_path):
    write_set(tmp_path, count=8).unlink()
    card = train_images(tmp_path, tmp_path / "a.npz", "kelm")
    assert "runs of neighbouring files" in card.measured.validation
    assert any("Expect less" in note for note in card.notes)


def test_every_problem_is_named_by_row_before_training(tmp_path):
    table = write_set(tmp_path, count=3)
    Image.new("L", (48, 48), 90).save(tmp_path / "sound/00.png")
    (tmp_path / "sound/01.png").write_text("no image")
    (tmp_path / "sound/02.png").unlink()
    shutil.copy(tmp_path / "pore/00.png", tmp_path / "crack/00.png")
    with pytest.raises(DataError) as error:
        train_images(table, tmp_path / "a.npz")
    for pattern in (
        "row 2: .* blank",
        "row 3: .* damaged",
        "row 4: .* not exist",
        "row 8: .* same image .* row 5",
    ):
        error.match(pattern)
    assert not (tmp_path / "a.npz").exists()


@pytest.mark.parametrize(
    "option, cause",
    [({"arch": "densenet"}, "one of kelm")]
    + [({"crop": text}, "LEFT,TOP") for text in ("", "1,2,3", "5,5,5,9", "-1,0,9,9")],
)
def test_wrong_options_are_refused(data, tmp_path, option, cause):
    with pytest.raises(SettingsError, match=cause):
        train_images(data, tmp_path / "a.npz", **option)


@pytest.mark.parametrize(
    "change", [{"size": [5000, 48]}, {"features": "newer"}, {"span": 0}, {"crop": [9, 9, 2, 2]}]
)
def test_a_damaged_recipe_is_refused(model, tmp_path, change):
    card = read_card(model)
    damaged = card.model_copy(update={"recipe": card.recipe | change})
    (tmp_path / "a.npz").write_bytes(with_card(model.read_bytes(), damaged))
    with pytest.raises(ModelError, match=r"a\.npz: its card"):
        load_image_judge(tmp_path / "a.npz")


@pytest.fixture(scope="module")
def steel(shared, tmp_path_factory):
    model = tmp_path_factory.mktemp("steel") / "a.npz"
    train_images(shared / "images/steel", model, "auto")
    return model


def test_steel_is_learnt_and_other_images_are_unsure(shared, steel):
    measured = read_card(steel).measured
    assert measured.accuracy >= 0.98
    assert measured.count == 1079
    for folder in ("welds/crack", "welds/pore", "b-scans"):
        found = verdicts(steel, shared / "images" / folder)
        assert found["unsure"] >= 0.95 * found.total()


@pytest.mark.parametrize(
    "size, box", [((400, 400), None), ((150, 150), None), ((260, 230), None), ((120, 200), (0, 0, 120, 200))]
)
def test_steel_is_recognised_at_other_sizes(shared, steel, tmp_path, size, box):
    judge, right = load_image_judge(steel), []
    for file in sorted(shared.glob("images/steel/*/*.jpg"))[1::20]:
        Image.open(file).resize(size, box=box).save(tmp_path / "a.bmp")
        judgement = judge.judge_file(tmp_path / "a.bmp")
        right.append((judgement.label, judgement.verdict) == (file.parent.name, "defect"))
    assert np.mean(right) >= 0.85


def test_a_defect_in_either_view_withholds_green(model):
    judge, rng = load_image_judge(model), np.random.default_rng(2)
    sound, pore = (Picture(texture(label, rng).astype(np.float32)) for label in ("sound", "pore"))
    noise = Picture(rng.uniform(0, 255, sound.pixels.shape).astype(np.float32))
    for views, verdict in (
        ((sound, noise), "match"),
        ((sound, pore), "unsure"),
        ((noise, sound), "unsure"),
        ((pore, sound), "defect"),
        ((noise, pore), "defect" if judge.judge(noise).label != "sound" else "unsure"),
    ):
        assert judge.judge(*views).verdict == verdict


def test_welds_report_the_figure_by_film(shared, tmp_path):
    card = train_images(shared / "images/welds/labels.csv", tmp_path / "a.npz", "rsae-kelm")
    assert "whole specimens" in card.measured.validation
    assert card.measured.accuracy < 0.5
    assert any("Do not trust" in note for note in card.notes)


def test_validation_by_specimen_exposes_labels_that_only_the_specimen_explains():
    rng, specimens = np.random.default_rng(0), np.arange(240) % 40
    features = rng.normal(size=(40, 35))[specimens] + rng.normal(0, 0.1, (240, 35))
    labels, recipe = (
        np.array(["pore", "crack"])[specimens % 2],
        ImageRecipe(features="texture", size=(48, 48)),
    )
    files = [Path(str(number)) for number in range(240)]
    by_run, by_specimen = (
        fit_image_model(
            ImageSet(recipe, features, labels, names, files, features[:1], np.array([0])), "kelm"
        )[1]
        for names in (np.full(240, ""), specimens.astype(str))
    )
    assert by_run.measured.accuracy > 0.97
    assert by_specimen.measured.accuracy < 0.7
