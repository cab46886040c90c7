"""A report for other programs: CSV with a row a tap, and JSON with everything."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from itertools import takewhile
from typing import Any

import numpy as np

from tapedge.report.content import Report
from tapedge.report.survey import STATES, VERDICTS, Chart
from tapedge.taps.csv_text import csv_text

VERSION = 1

_LOGGED = ("source", "time_s", "x_mm", "y_mm", "verdict", "label", "confidence", "deviation", "reason")
_COLUMNS = ("tap", *_LOGGED, "spot_verdict", "final_verdict", "final_label", "indication", "note")


def _taps(report: Report) -> Iterator[tuple[Any, ...]]:
    """`_COLUMNS`, and the other model's verdict. Only a tap that still stands for its spot has a `final`."""
    survey, chart, second = report.survey, report.chart, report.second
    indications = _indication_of_tap(chart) if chart else {}
    notes: dict[int | None, list[str]] = defaultdict(list)
    for event in survey.of_kind("note", "overrule"):
        notes[event.tap] += [event.text] if event.text else []
    again = {tap: STATES[state] for tap, state in second.after[["tap", "state"]].tolist()} if second else {}
    last_tap, settling = survey.revision[0], set(survey.spots(overruled=False)["tap"].tolist())
    items, names = survey.items(), list(survey.labels)
    standing = items[np.isin(items["tap"], report.items["tap"])][["tap", "state", "label"]].tolist()
    finals = {tap: (VERDICTS[state], names[label] or None) for tap, state, label in standing}
    for entry in takewhile(lambda entry: entry.seq <= last_tap, report.log.each_entry(survey.job.id)):
        yield (
            entry.seq,
            *(getattr(entry, name) for name in _LOGGED),
            entry.spot_verdict if entry.seq in settling else None,
            *finals.get(entry.seq, (None, None)),
            indications.get(entry.seq),
            " / ".join(notes.get(entry.seq, ())),
            *([again.get(entry.seq)] if second else []),
        )


def _indication_of_tap(chart: Chart) -> dict[int, int]:
    return {
        int(chart.taps[row, column]): each.number for each in chart.indications for column, row in each.cells
    }


def _columns(report: Report) -> tuple[str, ...]:
    return (*_COLUMNS, "new_verdict") if report.second else _COLUMNS


def as_csv(report: Report) -> bytes:
    """Rows of passes show neither an untapped cell nor a failed check, so each has the job's result too."""
    job = report.survey.job
    constant = (job.part, job.serial, "yes" if job.simulated else "no", report.result[1])
    header = (*_columns(report), "part", "serial", "simulated", "job_result", "job_remarks")
    remarks = iter([" ".join([report.summary, *report.caveats])])
    rows = ((*row, *constant, next(remarks, "")) for row in _taps(report))
    return csv_text([header, *rows]).encode("utf-8-sig")


def _map(chart: Chart) -> dict[str, Any]:
    return asdict(chart.lattice) | {
        "coverage": chart.coverage,
        "defective": chart.defective,
        "smallest_flaw_mm": chart.lattice.smallest_flaw_mm,
        "undecided": chart.undecided,
        "skipped": chart.counts["skipped"],
        "cells": [[STATES[state] for state in row] for row in chart.states.tolist()],
        "scores": [[round(x, 3) if math.isfinite(x) else None for x in row] for row in chart.scores.tolist()],
    }


def as_json(report: Report) -> bytes:
    survey, chart, second, columns = report.survey, report.chart, report.second, _columns(report)
    changes = [{"tap": tap, "from": old, "to": new} for tap, old, new in second.changed] if second else []
    content = {
        "version": VERSION,
        "simulated": survey.job.simulated,
        "job": asdict(survey.job),
        "judges": [asdict(judge) for judge in report.judges],
        "result": report.result[1],
        "warnings": report.warnings,
        "can_miss": report.limits,
        "detection": report.detection,
        "counts": report.counts,
        "undecided": report.undecided,
        "files": [each._asdict() for each in report.files],
        "checks": [event._asdict() for event in report.checks],
        "map": chart and _map(chart),
        "indications": [
            {name: value for name, value in vars(each).items() if name != "cells"}
            for each in (chart.indications if chart else ())
        ],
        "known_defects": [
            asdict(each.outline)
            | {"indications": [found.number for found in each.found], "area_error": each.area_error}
            for each in report.known
        ],
        "judged_again": second and {"model": second.model, "changed": changes},
        "events": [
            event._asdict() for event in survey.events if event.kind not in ("use", "request", "refusal")
        ],
        "taps": [dict(zip(columns, row, strict=True)) for row in _taps(report)],
    }
    return json.dumps(content, separators=(",", ":")).encode()
