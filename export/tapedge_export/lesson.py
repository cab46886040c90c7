"""Where the taps that teach a model come from: DATA, or the inspector, whose taps are first saved as DATA."""

from dataclasses import dataclass
from functools import partial
from itertools import count, product
from pathlib import Path

from tapedge.card.form import MISS_RATE, Card
from tapedge.errors import SettingsError
from tapedge.inspection.log.dataset import sound_in
from tapedge.inspection.log.records import Clip
from tapedge.taps.dataset import Recording, choose_framing, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of, note_equipment
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tap import Framing
from tapedge.taps.tapset import MAX_NAME, TapSet, require_classes
from tapedge_export.teach import load_base, passing_classes, teach


@dataclass(frozen=True)
class Lesson:
    """What to tap live, as `tapedge teach --help` describes it."""

    labels: str
    spots: int
    taps: int
    rig: str | None
    settings: Path | None


def teach_file(
    model: Path,
    source: Path | Lesson,
    out: Path,
    sound: str | None = None,
    miss_rate: float = MISS_RATE,
    rate_hz: int | None = None,
) -> Card:
    """rate_hz: the sample rate of arrays in `source`."""
    base = load_base(model, out)
    data = source if isinstance(source, Path) else _record(source, base.framing, out, sound)
    taps = _read(data, base.framing, rate_hz)
    return teach(base, taps, out, sound or sound_in(data, taps.classes, None), equipment_of(data), miss_rate)


def _read(data: Path, framing: Framing, rate_hz: int | None) -> TapSet:
    """The labelled taps in the model's window, aligned as the data's own are if those come already cut."""
    recordings = [each for each in recordings_of(data, rate_hz=rate_hz) if each.label]
    require_classes([each.label for each in recordings], [each.where for each in recordings])
    found, usual = (choose_framing(some, framing.rate_hz, framing.length) for some in (recordings, []))
    return load_taps(recordings, framing if found == usual else found)


def _record(lesson: Lesson, framing: Framing, out: Path, sound: str | None) -> Path:
    """Each tap is saved as it is made, in a new folder beside `out`, so that no fault loses any."""
    from tapedge.inspection.collector import open_collector
    from tapedge.taps.collection import add_recordings
    from tapedge.terminal import say

    classes = [" ".join(name.split()) for name in lesson.labels.split(",")]
    distinct = {folded(name) for name in classes if 0 < len(name) <= MAX_NAME}
    if len(distinct) < max(len(classes), 2):
        raise SettingsError(f"--labels takes two distinct names or more, with commas, not {lesson.labels!r}.")
    passing_classes(classes, sound)
    folders = (out.with_name(f"{out.stem}-taps-{number}") for number in count(1))
    folder = next(each for each in folders if not each.exists())

    def keep(label: str, spot: int, clip: Clip) -> None:
        samples, rate_hz = clip.samples, clip.sample_rate
        tap = Recording(
            label, label, spot=f"spot-{spot}", simulated=live.simulated, samples=samples, rate_hz=rate_hz
        )
        add_recordings(folder, [tap])

    with open_collector(framing, lesson.rig, lesson.settings) as live:
        note_equipment(folder, live.equipment)
        say(f"The taps are kept in {folder}.")
        for label, spot in product(classes, range(1, lesson.spots + 1)):
            prompt = f"Tap {label} spot {spot} of {lesson.spots}, {lesson.taps} times."
            live.collect(prompt, lesson.taps, partial(keep, label, spot), label)
    return folder
