"""`tapedge train` for an image data set."""

import re
from pathlib import Path

from rich.console import Console
from rich.progress import track

from tapedge.card.form import MISS_RATE, Card
from tapedge.errors import SettingsError
from tapedge.images.dataset import choose_recipe, load_images
from tapedge.images.read import Box
from tapedge.images.rows import labelled_images
from tapedge.inspection.log.dataset import sound_in
from tapedge.taps.problems import report_problems
from tapedge.taps.tapset import classes_of, require_classes
from tapedge_calibration.image_model import SEARCHES, features_for, fit_image_model
from tapedge_export.kelm import check_kelm_path, write_kelm


def train_images(
    data: Path,
    out: Path,
    arch: str | None = None,
    folds: int | None = None,
    seed: int = 0,
    crop: str | None = None,
    preprocess: bool = False,
    sound: str | None = None,
    miss_rate: float = MISS_RATE,
) -> Card:
    """Writes the model to `out`, an `.npz` or an `.onnx`. Rows without a label are left out."""
    arch, box = arch or "auto", None if crop is None else parse_crop(crop)
    if arch not in SEARCHES:
        raise SettingsError(f"For images --arch is one of {', '.join(SEARCHES)}, not {arch}.")
    check_kelm_path(out)
    problems: list[str] = []
    rows = labelled_images(data, problems)
    labels = [row.label for row in rows]
    if len(set(labels)) < 2:
        report_problems(problems)
    require_classes(labels, [str(row.file) for row in rows])
    passing = sound_in(data, classes_of(labels), sound)
    console = Console(stderr=True)
    shown = track(rows, "Reading images", console=console, transient=True, disable=not console.is_terminal)
    images = load_images(shown, choose_recipe(rows, features_for(arch), box, preprocess), problems)
    kelm, card = fit_image_model(images, arch, folds or 5, seed, passing, miss_rate)
    write_kelm(kelm, card, out)
    return card


def parse_crop(text: str) -> Box:
    if match := re.fullmatch(r"[,;\s]+".join([r"(\d{1,9})"] * 4), text.strip()):
        left, top, right, bottom = map(int, match.groups())
        if left < right and top < bottom:
            return left, top, right, bottom
    raise SettingsError(
        f"--crop is LEFT,TOP,RIGHT,BOTTOM in pixels from the top left corner, "
        f"such as 40,10,600,420, not {text!r}."
    )
