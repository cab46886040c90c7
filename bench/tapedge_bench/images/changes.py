"""Other sizes and foreign images: `python -m tapedge_bench.images.changes DATA FOREIGN...`."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from PIL import Image

from tapedge.images.dataset import choose_recipe, load_images
from tapedge.images.judge import ImageJudge
from tapedge.images.recipe import ImageRecipe
from tapedge.inspection.judging.verdict import Verdict
from tapedge.taps.table import read_table
from tapedge.taps.tapset import classes_of, targets_of
from tapedge_calibration.folds import specimen_folds
from tapedge_calibration.image_model import features_for, fit_image_model

CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Unchanged": lambda image: image,
    "Twice the size": lambda image: image.resize((image.width * 2, image.height * 2)),
    "Three quarters the size": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "Half the size": lambda image: image.resize((image.width // 2, image.height // 2)),
    "The left three fifths": lambda image: image.crop((0, 0, image.width * 3 // 5, image.height)),
}


def main(data: Path, foreign: list[Path], arch: str = "auto") -> None:
    """Train on half of DATA's specimens, then judge changed images of the others, and the foreign ones."""
    rows = [row for row in read_table(data) if row.label]
    names = [row.label for row in rows]
    halves = specimen_folds(targets_of(names, classes_of(names)), [row.specimen for row in rows], folds=2)[0]
    known, unseen = ([rows[number] for number in half] for half in halves)
    kelm, card = fit_image_model(load_images(known, choose_recipe(known, features_for(arch))), arch)
    judge = ImageJudge(card, ImageRecipe.model_validate(card.recipe), kelm)
    print(f"| {len(unseen):,} unseen images | Right class, % | Unsure, % | Wrong and not unsure, % |")
    print("|---|---|---|---|")
    with TemporaryDirectory() as folder:
        changed = Path(folder, "changed.tif")
        for name, change in CHANGES.items():
            outcomes = []
            for row in unseen:
                change(Image.open(row.file)).save(changed)
                judgement = judge.judge_file(changed)
                right, unsure = judgement.label == row.label, judgement.verdict == Verdict.UNSURE
                outcomes.append((right, unsure, not (right or unsure)))
            print(f"| {name} |", *(f"{100 * share:.1f} |" for share in np.mean(outcomes, axis=0)), flush=True)
    for path in foreign:
        verdicts = [judge.judge_file(row.file).verdict for row in read_table(path)]
        print(f"{path}: {verdicts.count(Verdict.UNSURE)} of {len(verdicts)} unsure")


if __name__ == "__main__":
    typer.run(main)
