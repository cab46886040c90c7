"""The inspector's word on a logged spot. It is logged beside the instrument's, never in its place.

Saying the same thing twice in a row, as a double press does, logs it once.
"""

from tapedge.arrays import Position
from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tapset import sound_classes

OVERRULES = ("pass", "defect", "unsure", "aside")


def add_note(log: Log, job: int, text: str, tap: int | None = None, position: Position | None = None) -> None:
    """A note on a tap, on a position, or else on the job."""
    if not text.strip():
        raise DataError("The note is empty.")
    position = position if tap is None else _entry(log, job, tap).position
    event = Event("note", log.job(job).id, text, tap, None, None, *(position or (None, None)))
    with log.transaction():
        notes = [each for each in log.events(job) if each.kind == "note"]
        if not notes or (notes[-1].text, notes[-1].tap, notes[-1].position) != (text, tap, position):
            log.add_event(event)


def overrule(log: Log, job: int, tap: int, verdict: str, label: str = "", text: str = "") -> None:
    """Settle the spot that `tap` completed; repeating its verdict confirms it. `label` names the class.

    What got no verdict and cannot be tapped again may be settled too, or set `aside` with a reason.
    """
    entry = _entry(log, job, tap)
    if verdict not in OVERRULES:
        raise DataError(f"A spot can be set to {', '.join(OVERRULES)}; not to {verdict!r}.")
    if entry.spot_verdict is None and entry.verdict != "defect" and not log.job(job).from_files:
        raise DataError(f"Tap {tap} settled no spot, so there is nothing to overrule: tap there again.")
    if verdict == "aside" and entry.verdict != "retap":
        raise DataError(f"Tap {tap} has a verdict, so it cannot be set aside: set it to pass or defect.")
    with log.transaction():
        earlier, named = log.overrule_of(tap), None
        if verdict in ("pass", "defect"):
            kept = earlier.label if earlier and earlier.verdict == verdict else None
            named = _class_of(classes_for(log, entry), entry, verdict == "pass", label.strip() or kept or "")
        if earlier and (earlier.verdict, earlier.label) == (verdict, named) and text in ("", earlier.text):
            return
        if verdict == "aside" and not text.strip():
            raise DataError("Say in the note why it is set aside.")
        log.add_event(Event("overrule", job, text, tap, verdict, named, entry.x_mm, entry.y_mm))


def classes_for(log: Log, entry: Entry) -> dict[str, bool]:
    """The classes of the tap's judge, then the inspector's own, each with whether it is sound."""
    card = log.judges()[entry.judge].card
    known = {name: name in card.get("sound", ()) for name in card.get("classes", ())}
    return known | {name: sound for name, sound in log.inspectors_classes().items() if name not in known}


def _entry(log: Log, job: int, tap: int) -> Entry:
    entry = log.entry(tap)
    if entry is None or entry.job != job:
        raise DataError(f"Job {job} has no tap {tap}.")
    return entry


def _class_of(classes: dict[str, bool], entry: Entry, passed: bool, label: str) -> str:
    """The class to train on: the one named, else the instrument's if it fits, else the only fitting one."""
    if label:
        label = next((name for name in classes if folded(name) == folded(label)), label)
        if classes.get(label, bool(sound_classes([label]))) != passed:
            raise DataError(f"{label!r} is not a class of {'sound material' if passed else 'defect'}.")
        return label
    fitting = [name for name, sound in classes.items() if sound == passed]
    if entry.spot_label in fitting:
        return entry.spot_label
    return fitting[0] if len(fitting) == 1 else "sound" if passed else "defect"
