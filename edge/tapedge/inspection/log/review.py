"""The inspector's word on a logged spot. It is logged beside the instrument's, never in its place."""

from tapedge.arrays import Position
from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tapset import sound_classes

OVERRULES = ("pass", "defect", "unsure")


def add_note(log: Log, job: int, text: str, tap: int | None = None, position: Position | None = None) -> None:
    """A note on a tap, on a position, or else on the job."""
    if not text.strip():
        raise DataError("The note is empty.")
    if tap is not None:
        entry = _entry(log, job, tap)
        event = Event("note", job, text, tap, x_mm=entry.x_mm, y_mm=entry.y_mm)
    else:
        event = Event("note", log.job(job).id, text, None, None, None, *(position or (None, None)))
    log.add_event(event)


def overrule(log: Log, job: int, tap: int, verdict: str, label: str = "", text: str = "") -> None:
    """Settle the spot that `tap` completed; repeating its verdict confirms it. `label` names the class."""
    entry = _entry(log, job, tap)
    if verdict not in OVERRULES:
        raise DataError(f"A spot can be set to {', '.join(OVERRULES)}; not to {verdict!r}.")
    if entry.spot_verdict is None:
        raise DataError(f"Tap {tap} settled no spot, so there is nothing to overrule: tap there again.")
    card = log.judges()[entry.judge].card
    chosen = _class_of(
        entry, verdict == "pass", label.strip(), card.get("classes", ()), card.get("sound", ())
    )
    named = None if verdict == "unsure" else chosen
    log.add_event(Event("overrule", job, text, tap, verdict, named, entry.x_mm, entry.y_mm))


def _entry(log: Log, job: int, tap: int) -> Entry:
    entry = log.entry(tap)
    if entry is None or entry.job != job:
        raise DataError(f"Job {job} has no tap {tap}.")
    return entry


def _class_of(entry: Entry, passed: bool, label: str, classes: list[str], sound: list[str]) -> str:
    """The class to train on: the one named, else the instrument's if it fits, else the only fitting one."""
    if label:
        label = next((name for name in classes if folded(name) == folded(label)), label)
        if (label in sound if label in classes else bool(sound_classes([label]))) != passed:
            raise DataError(f"{label!r} is not a class of {'sound material' if passed else 'defect'}.")
        return label
    fitting = [name for name in classes if (name in sound) == passed]
    if entry.spot_label in fitting:
        return entry.spot_label
    return fitting[0] if len(fitting) == 1 else "sound" if passed else "defect"
