"""What an inspector does with the instrument besides inspecting: references, teaching and labelled taps.

All that they make is kept in the instrument's own folder.
"""

import re
import secrets
import subprocess
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_data_path

from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.inspection import judges
from tapedge.inspection.collector import REFERENCE_SPOTS, TAPS_A_SPOT, Collector
from tapedge.inspection.judging.reference import REFERENCE_FRAMING, load_reference
from tapedge.inspection.log.records import Clip, Outcome
from tapedge.rig.system import SLOW_WATCHDOG_S
from tapedge.taps.collection import add_recordings
from tapedge.taps.equipment import note_equipment
from tapedge.taps.recording import Recording
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tapset import MAX_NAME, sound_classes

DEFECT_SPOTS = 2
TAUGHT_SPOTS = 3
BASE_MODEL = Path("densenet_int8.tflite")  # what is taught where no model is in use


class Order(NamedTuple):
    """Five fields of the page's form, and then the reference or the model in use."""

    name: str = ""
    label: str = ""
    specimen: str = ""
    spots: int = 0  # 0 for the usual number
    taps: int = TAPS_A_SPOT
    reference: str = ""
    model: Path | None = None
    mismatch: str | None = None


Done = tuple[str, Outcome]
"""The reference or model to judge with from now on, if any, and what to tell the inspector."""


def model_path(name: str) -> Path:
    return user_data_path("tapedge") / "models" / name


def make_reference(collector: Collector, order: Order) -> Done:
    name = _new_name(order.name) if order.name else judges.unused_name()
    collector.listen_as(REFERENCE_FRAMING)
    taps = collector.collect_spots("good", order.spots or REFERENCE_SPOTS, TAPS_A_SPOT)
    with collector.working("Fitting the reference."):
        judges.make_reference(taps, collector.equipment, name)
    advice = "Until enough known defects have tested it, a good tap is a match and not a pass."
    return name, Outcome(True, "Reference made", f"Now comparing with {name}. {advice}")


def try_on_defects(collector: Collector, order: Order) -> Done:
    if not order.reference:
        raise SettingsError("Choose the reference to test first.")
    reference = load_reference(order.reference)
    if changes := order.mismatch or "; ".join(reference.card.equipment.differences(collector.equipment)):
        raise DataError(
            f"A reference is tested with the equipment that made it, in good order, but: {changes}."
        )
    taps = collector.collect_spots("defective", order.spots or DEFECT_SPOTS, TAPS_A_SPOT)
    with collector.working("Testing the reference."):
        judges.try_reference(reference, taps)
    return reference.name, Outcome(True, "Reference tested", f"Now comparing with {reference.name}.")


def record(collector: Collector, order: Order) -> Done:
    """Adds one spot to a folder of DATA."""
    folder, label, specimen = _taps_folder(order.name), _class(order.label), order.specimen.strip()
    if not (label and specimen):
        raise SettingsError("Labelled taps need a class and the specimen's name.")
    prompt = f"Tap one {label} spot of {specimen}, {order.taps} times."
    _record_spot(collector, folder, label, specimen, order.taps, prompt)
    return "", Outcome(True, "Recorded", f"Added {order.taps} taps of {label} to {folder}.")


def teach(collector: Collector, order: Order) -> Done:
    """Records sound spots and those of each class of defect in `label`, and runs `tapedge teach` on them."""
    base, spots = order.model or BASE_MODEL, max(order.spots, TAUGHT_SPOTS)
    out = model_path(_new_name(order.name + base.suffix))
    defects = {folded(each): _class(each) for each in order.label.split(",") if each.strip()}
    if wrong := sound_classes(labels := [*defects.values()] or ["defect"]):
        raise SettingsError(f"Name only the classes of defect; {wrong[0]!r} is a name for sound material.")
    folder = next(each for n in count(1) if not (each := _taps_folder(f"{order.name}-{n}")).exists())
    for label in ("sound", *labels):
        for spot in range(1, spots + 1):
            prompt = f"Tap {label} spot {spot} of {spots}, {TAPS_A_SPOT} times."
            _record_spot(collector, folder, label, "", TAPS_A_SPOT, prompt)
    command = [sys.executable, "-P", "-m", "tapedge", "teach", f"--out={out}", "--", str(base), str(folder)]
    with collector.working("Teaching the model."):
        try:
            subprocess.run(command, capture_output=True, text=True, check=True, timeout=SLOW_WATCHDOG_S - 20)
        except subprocess.SubprocessError as error:
            said = error.stderr if isinstance(error, subprocess.CalledProcessError) else "It took too long."
            cause = said.strip().rpartition("\n")[2].removeprefix("error: ")
            raise ModelError(f"Teaching failed. {cause} The taps are kept in {folder}.") from error
    return out.name, Outcome(True, "Model taught", f"Now judging with {out.name}.")


PROCEDURES: dict[str, tuple[str, Callable[[Collector, Order], Done]]] = {
    "reference": ("Making a reference", make_reference),
    "test_reference": ("Testing the reference", try_on_defects),
    "teach": ("Teaching", teach),
    "record": ("Recording", record),
}
"""By the action that asks for it: the task's name on the page, and the function."""


def _record_spot(
    collector: Collector, folder: Path, label: str, specimen: str, taps: int, prompt: str
) -> None:
    spot, simulated = f"spot-{secrets.token_hex(4)}", collector.simulated

    def keep(clip: Clip) -> None:
        tap = Recording(
            label,
            label,
            specimen,
            spot=spot,
            simulated=simulated,
            samples=clip.samples,
            rate_hz=clip.sample_rate,
        )
        add_recordings(folder, [tap])

    add_recordings(folder, [])
    note_equipment(folder, collector.equipment)
    collector.collect(prompt, taps, keep, label)


def _taps_folder(name: str) -> Path:
    return user_data_path("tapedge") / "taps" / _file_name(name)


def _new_name(name: str) -> str:
    if _file_name(name) in judges.available_judges():
        raise SettingsError(f"There is a reference or model named {name!r} already; choose another name.")
    return name


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+-]{0,59}", name):
        raise SettingsError(f"A name is up to 60 letters, digits, spaces and . + - _, not {name!r}.")
    return name


def _class(label: str) -> str:
    if len(label := " ".join(label.split())) > MAX_NAME:
        raise SettingsError(f"A class's name has at most {MAX_NAME} characters.")
    return label
