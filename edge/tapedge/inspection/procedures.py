"""What an inspector does with the instrument besides inspecting: references, teaching and labelled taps.

Each gives the name of what it made. All of it is kept in the instrument's own folder.
"""

import re
import secrets
import subprocess
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from platformdirs import user_data_path

from tapedge.errors import DataError, ModelError, SettingsError
from tapedge.inspection import judges
from tapedge.inspection.collector import REFERENCE_SPOTS, TAPS_A_SPOT, Collector
from tapedge.inspection.judging.reference import REFERENCE_FRAMING, load_reference
from tapedge.inspection.log.records import Clip
from tapedge.rig.system import SLOW_WATCHDOG_S
from tapedge.taps.collection import add_recordings
from tapedge.taps.equipment import note_equipment
from tapedge.taps.recording import Recording
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tapset import MAX_NAME, sound_classes

DEFECT_SPOTS = 2
TAUGHT_SPOTS = 3


def model_path(name: str) -> Path:
    return user_data_path("tapedge") / "models" / name


def make_reference(collector: Collector, name: str = "", spots: int = 0) -> str:
    name = _new_name(name) if name else judges.unused_name()
    collector.listen_as(REFERENCE_FRAMING)
    taps = collector.collect_spots("good", spots or REFERENCE_SPOTS, TAPS_A_SPOT)
    with collector.working("Fitting the reference."):
        judges.make_reference(taps, collector.equipment, name)
    return name


def try_on_defects(collector: Collector, name: str, spots: int = 0) -> str:
    reference = load_reference(name)
    if changes := reference.card.equipment.differences(collector.equipment):
        raise DataError(f"A reference is tested with the equipment that made it, but: {'; '.join(changes)}.")
    taps = collector.collect_spots("defective", spots or DEFECT_SPOTS, TAPS_A_SPOT)
    with collector.working("Testing the reference."):
        judges.try_reference(reference, taps)
    return name


def record(collector: Collector, name: str, label: str, specimen: str, taps: int) -> Path:
    """Adds one spot to the folder of DATA called `name`."""
    if not (label.strip() and specimen.strip()):
        raise SettingsError("Labelled taps need a class and the specimen's name.")
    folder = _taps_folder(name)
    _record_spot(
        collector, folder, _class(label), specimen, taps, f"Tap one {label} spot of {specimen}, {taps} times."
    )
    return folder


def teach(collector: Collector, base: Path, name: str, defects: Sequence[str], spots: int = 0) -> str:
    """Records sound spots and those of each class of defect, and runs `tapedge teach` on them."""
    out, spots = model_path(_new_name(name + base.suffix)), max(spots, TAUGHT_SPOTS)
    labels = list({folded(each): _class(each) for each in defects if each.strip()}.values()) or ["defect"]
    if wrong := sound_classes(labels):
        raise SettingsError(f"Name only the classes of defect; {wrong[0]!r} is a name for sound material.")
    folder = next(each for n in count(1) if not (each := _taps_folder(f"{name}-{n}")).exists())
    for label in ("sound", *labels):
        for spot in range(1, spots + 1):
            prompt = f"Tap {label} spot {spot} of {spots}, {TAPS_A_SPOT} times."
            _record_spot(collector, folder, label, "", TAPS_A_SPOT, prompt)
    out.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-P", "-m", "tapedge", "teach", f"--out={out}", "--", str(base), str(folder)]
    with collector.working("Teaching the model."):
        try:
            subprocess.run(command, capture_output=True, text=True, check=True, timeout=SLOW_WATCHDOG_S - 20)
        except subprocess.SubprocessError as error:
            said = error.stderr if isinstance(error, subprocess.CalledProcessError) else "It took too long."
            cause = said.strip().rpartition("\n")[2].removeprefix("error: ")
            raise ModelError(f"Teaching failed. {cause} The taps are kept in {folder}.") from error
    return out.name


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
