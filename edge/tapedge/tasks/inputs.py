"""What `run --input` was given. Each file in it is to be judged, or has a reason why not."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tapedge.errors import DataError
from tapedge.inspection.sources.replay import part_of
from tapedge.taps.folders import TABLE_SUFFIXES, Content, content_of, files_under, is_log, table_in
from tapedge.taps.problems import Problem
from tapedge.taps.table import Row, files_beside, read_table, table_rows, unwanted


@dataclass
class Inputs:
    """problems: what might have held a defect, and cannot be judged. notes: files that surely hold none."""

    wanted: Content
    rows: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)

    @staticmethod
    def of(paths: Sequence[Path], wanted: Content) -> "Inputs":
        inputs = Inputs(wanted)
        for path in paths:
            try:
                inputs._add(path)
            except (DataError, OSError) as error:
                inputs.problems.append(Problem.of(str(error), path))
        inputs.rows = _by_part_and_spot(_each_once(inputs.rows))
        return inputs

    def _add(self, path: Path) -> None:
        if path.is_dir():
            self._add_folder(path)
        elif path.suffix.lower() in TABLE_SUFFIXES:
            found: list[str] = []  # A table with no good row raises these itself.
            self.rows += read_table(path, found, for_labels=False)
            self.problems += found
        elif is_log(path):
            raise DataError(f"{path} is a log; judge its taps again with `tapedge report --model`.")
        else:
            self.rows.append(Row(path, "", str(path)))

    def _add_folder(self, folder: Path) -> None:
        """Its own table gives positions and tells which files are simulated, but leaves none out."""
        rows, files = [], files_under(folder)
        order = {file: number for number, file in enumerate(files)}
        if table := table_in(folder):
            try:
                rows = list(table_rows(table, self.problems))
            except DataError as error:
                self.notes.append(Problem.of(str(error), table))
            files = files_beside(table, rows)
        for file in files:
            if (content := content_of(file)) == self.wanted:
                rows.append(Row(file, "", str(file)))
            elif content in ("unknown", "recording"):
                self.problems.append(unwanted(file, content, self.wanted))
            else:
                self.notes.append(unwanted(file, content, self.wanted))
        if not rows:
            images = any(content_of(file) == "image" for file in files)
            advice = " A network of images needs a card first, from `tapedge calibrate`." * images
            raise DataError(f"{folder} holds no {self.wanted}s.{advice}")
        self.rows += sorted(rows, key=lambda row: order.get(row.file, len(order)))


def _each_once(rows: Sequence[Row]) -> list[Row]:
    """A file that two inputs name is judged once, unless a table puts it in two places."""
    real = {file: file.resolve() for file in {row.file for row in rows}}
    described = {real[row.file] for row in rows if row.where != str(row.file)}
    kept: dict[Row, Row] = {}
    for row in rows:
        if row.where != str(row.file) or real[row.file] not in described:
            kept.setdefault(replace(row, file=real[row.file], where="", label=""), row)
    return list(kept.values())


def _by_part_and_spot(rows: Sequence[Row]) -> list[Row]:
    """A spot's rows are judged together, so that a later pass hides no defect. Taps keep their order."""
    first = {row.file: number for number, row in reversed(list(enumerate(rows)))}
    turns = [
        (number, 0.0) if row.start_s is None else (first[row.file], row.start_s)
        for number, row in enumerate(rows)
    ]
    parts: dict[str, dict[object, list[Row]]] = {}
    for turn, row in sorted(zip(turns, rows, strict=True), key=lambda pair: pair[0]):
        parts.setdefault(part_of(row), {}).setdefault(row.position or (*turn, row.index), []).append(row)
    return [row for spots in parts.values() for spot in spots.values() for row in spot]
