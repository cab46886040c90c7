"""What a folder of DATA was recorded with, so that a model's card can say so."""

from pathlib import Path

from pydantic import ValidationError

from tapedge.card.form import Equipment
from tapedge.errors import DataError
from tapedge.files import write_atomically
from tapedge.taps.folders import TABLE_SUFFIXES, locked

NAME = "equipment.json"


def equipment_of(data: Path) -> Equipment:
    """For a folder, or for a table in it. All is unknown unless `tapedge record` made it."""
    if not data.is_dir() and data.suffix.lower() not in TABLE_SUFFIXES:
        return Equipment()
    path = (data if data.is_dir() else data.parent) / NAME
    try:
        return Equipment.model_validate_json(path.read_bytes()) if path.is_file() else Equipment()
    except ValidationError as error:
        raise DataError(
            f"{path} is damaged, or is not from this release of tapedge; move it to go on."
        ) from error


def note_equipment(folder: Path, equipment: Equipment) -> list[str]:
    """Keep only what all the folder's recordings share, and return what has changed."""
    with locked(folder):
        before = equipment_of(folder) if (folder / NAME).exists() else equipment
        shared = Equipment(**{name: value for name, value in before if getattr(equipment, name) == value})
        write_atomically(folder / NAME, shared.model_dump_json().encode())
    return before.differences(equipment)
