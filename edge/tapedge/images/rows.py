"""DATA that holds images: a table, class folders, or a log whose verdicts the inspector reviewed."""

from contextlib import suppress
from pathlib import Path

from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.dataset import labelled_spots, specimen_of
from tapedge.inspection.log.records import ImageFile
from tapedge.taps.folders import is_log
from tapedge.taps.problems import Problem, say_left_out
from tapedge.taps.table import Row, holds_images, read_table


def lists_images(data: Path) -> bool:
    """A log counts by its latest job. DATA that cannot be read does not, and its reader will say why."""
    try:
        if not is_log(data):
            return holds_images(read_table(data, []))
        with Log(data) as log:
            return log.job().rig == "images"
    except DataError:
        return False


def labelled_images(data: Path, problems: list[str]) -> list[Row]:
    """Rows that cannot be used go to `problems`."""
    if is_log(data):
        with Log(data) as log:
            if not (rows := reviewed_images(log, None, problems)) and not problems:
                raise DataError(
                    f"No image of {data} has a label: confirm or overrule some with tapedge serve."
                )
        return _each_once(rows, problems)
    if not holds_images(rows := read_table(data, problems)):
        raise DataError(f"{data} holds recordings, but images are needed here.")
    return _each_once([row for row in rows if row.label], problems)


def _each_once(rows: list[Row], problems: list[str]) -> list[Row]:
    """Without the rows whose file has the content of an earlier one."""
    kept: dict[object, Row] = {}
    repeats: list[str] = []
    for row in rows:
        content: object = row.file
        with suppress(OSError):  # Its reader will say what is wrong.
            content = ImageFile.of(row.file).sha256 if row.file.is_file() else content
        if (first := kept.setdefault(content, row)) is not row:
            (repeats if first.label == row.label else problems).append(repeated(row, first))
    say_left_out(repeats)
    return list(kept.values())


def repeated(row: Row, first: Row) -> Problem:
    if row.label == first.label:
        return row_problem(row, f"{row.file} repeats {first.where}, and each image counts once.", first.where)
    both = f"{row.file} is labelled {row.label!r}, but the same image is {first.label!r} at {first.where}."
    return row_problem(row, both, first.where)


def row_problem(row: Row, error: object, *other_names: str) -> Problem:
    """The error, which names the file, with the table's row if there is one."""
    text = str(error) if row.where == str(row.file) else f"{row.where}: {error}"
    return Problem.of(text, row.file, row.where, *other_names)


def reviewed_images(log: Log, job: int | None, problems: list[str]) -> list[Row]:
    """Those that the inspector labelled, in all jobs or one. Of one judged twice, the later label counts."""
    rows: dict[Path, Row] = {}
    for each, spot, label in labelled_spots(log, job):
        for entry in spot if label and each.rig == "images" else ():
            position = None if entry.x_mm is None or entry.y_mm is None else (entry.x_mm, entry.y_mm)
            try:
                file = logged_file(log, entry.seq)
            except DataError as error:
                problems.append(str(error))
            else:
                where, specimen = f"{log.path.stem} image {entry.seq}", specimen_of(log, each)
                rows[file] = Row(file, label, where, specimen, position=position, simulated=each.simulated)
    return list(rows.values())


def logged_file(log: Log, seq: int) -> Path:
    """The file that was judged. A camera reuses names, so it must still have the same content."""
    if (image := log.image(seq)) is None:
        raise DataError(f"Entry {seq} of {log.path} is no image.")
    name = f"Image {seq} of {log.path}, {image.path},"
    if not image.path.is_file():
        raise DataError(f"{name} is no longer there; put it back.")
    try:
        now = ImageFile.of(image.path)
    except OSError as error:
        raise DataError(f"{name} cannot be read: {error.strerror}.") from error
    if now.sha256 != image.sha256:
        raise DataError(f"{name} has changed since it was judged; put the original back.")
    return image.path
