"""From a name to a judge, and to what the log keeps of it."""

from hashlib import sha256
from importlib.metadata import entry_points, version
from itertools import count
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from tapedge.card.form import Card, Equipment
from tapedge.errors import DataError
from tapedge.graph.modelfile import read_model_bytes
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.inspection.judging.reference import Reference, list_references, load_reference
from tapedge.inspection.log.records import JudgeInfo
from tapedge.taps.tapset import TapSet

MODEL_SUFFIXES = (".tflite", ".onnx", ".npz")

Chosen = tuple[Judge, JudgeInfo]


def available_judges() -> list[str]:
    """The references, newest first, and the models in the instrument's folder."""
    return [*list_references(), *_models()]


def unused_name() -> str:
    """For a reference made with the button, where there is no keyboard and perhaps no date."""
    taken = list_references()
    return next(name for number in count(1) if (name := f"reference-{number}") not in taken)


def make_reference(taps: TapSet, equipment: Equipment, name: str | None = None) -> Reference:
    """Fits a reference to good taps, and keeps it as the newest."""
    reference: Reference = _fitting().fit_reference(name or unused_name(), taps, equipment=equipment)
    reference.save()
    return reference


def try_reference(reference: Reference, defects: TapSet) -> Reference:
    """Tests a reference on known defects, and keeps it as the newest."""
    tested: Reference = _fitting().tested(reference, defects)
    tested.save()
    return tested


def _fitting() -> Any:
    """The module that fits references. It lies in a package above this one, so it comes as a plug-in."""
    return entry_points(group="tapedge.fitting")["reference"].load()


def choose_by_name(name: str, backend: str = "auto") -> Chosen:
    """One of `available_judges`. The name is never taken as a path."""
    if name in list_references():
        return choose_reference(name)
    if name not in _models():
        raise DataError(f"There is no reference or model named {name!r}.")
    return choose_model(_models()[name], backend)


def choose_model(path: Path, backend: str = "auto") -> Chosen:
    judge = load_judge(path, backend)
    return judge, model_info(path, judge.card, judge.backend)


def choose_reference(name: str | None = None, *, simulated: bool = False) -> Chosen:
    """Without a name the newest; but one made in practice takes no real one's place, nor the reverse."""
    alike = (each for each in map(load_reference, list_references()) if each.card.simulated == simulated)
    reference = (None if name else next(alike, None)) or load_reference(name)
    facts = _facts(reference.card) | {"example": reference.example.tolist()}
    return reference.judge(), _info(reference.name, "reference", reference.path.read_bytes(), facts)


def model_info(path: Path, card: Card, backend: str) -> JudgeInfo:
    return _info(path.name, "model", read_model_bytes(path), _facts(card), backend)


def _info(name: str, kind: str, file: bytes, facts: dict[str, Any], backend: str = "native") -> JudgeInfo:
    return JudgeInfo(name, kind, sha256(file).hexdigest(), facts, f"tapedge {version('tapedge')}, {backend}")


def _facts(card: Card) -> dict[str, Any]:
    return {
        **card.model_dump(
            mode="json", include={"classes", "sound", "simulated", "measured", "promise", "notes"}
        ),
        "describe": card.describe(),
        "thresholds": card.thresholds and {"green": card.thresholds.green[0], "red": card.thresholds.red},
        "rate_hz": card.framing.rate_hz,
        "lead": card.framing.lead,
    }


def _models() -> dict[str, Path]:
    files = sorted((user_data_path("tapedge") / "models").glob("[!.]*"))
    return {path.name: path for path in files if path.suffix.lower() in MODEL_SUFFIXES}
