"""What `run` prints: verdicts on stdout, as a table or as JSON, and all else on stderr."""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterable

import typer

from tapedge.inspection.judging.verdict import Verdict
from tapedge.inspection.log.records import Entry
from tapedge.rig.signals import Fault
from tapedge.terminal import printable, say

COLOURS = {"pass": "green", "match": "cyan", "defect": "red", "unsure": "yellow", "retap": "magenta"}
HEADER = "verdict  label         conf.  dev.     ms  "
LONGEST_WHERE = 26


def aligned(lines: Iterable[tuple[str, str]]) -> str:
    """Names, and their texts in a column beside them."""
    return "\n".join(f"{name:15} {printable(text)}" for name, text in lines)


def say_fault(fault: Fault, cause: str | None) -> None:
    say(f"FAULT ({fault.name.lower()}): {cause}" if cause else f"The fault ({fault.name.lower()}) is over.")


class Display:
    """`most_rows` shortens the table of a scan that runs faster than anyone reads."""

    def __init__(self, *, as_json: bool, taps_a_spot: int = 1, images: bool = False) -> None:
        self.as_json, self._several, self._images = as_json, taps_a_spot > 1, images
        self.most_rows = math.inf
        self.counts: Counter[str] = Counter()
        self.problems = 0
        self._slowest_ms, self._where_width = 0.0, 11

    def complain(self, problem: str) -> None:
        self.problems += 1
        say(f"error: {problem}")

    def heading(self, text: str) -> None:
        say(text) if self.as_json else typer.echo(printable(text))

    def show(self, entry: Entry) -> None:
        if entry.latency_ms is None:  # Nothing was judged, and that has been said.
            return
        self.counts[entry.verdict] += 1
        self._slowest_ms = max(self._slowest_ms, entry.latency_ms)
        number = self.counts.total()
        if self.as_json:
            # One write, so that a kill leaves no half.
            sys.stdout.write(json.dumps(self._fields(entry)) + "\n")
            sys.stdout.flush()
        elif number <= self.most_rows:
            row, first = self._row(number, entry), "image" if self._images else "  tap   time s"
            typer.echo(f"{first}  {HEADER}{'where':{self._where_width}}  why\n{row}" if number == 1 else row)
        elif number == self.most_rows + 1:
            typer.echo(f"{'...':>5}")

    def summarise(self, *, simulated: bool = False) -> None:
        if self.as_json or (self.problems and not self.counts):
            return
        total, noun = self.counts.total(), "image" if self._images else "tap"
        line = f"\n{total:,} {'simulated ' * simulated}{noun}{'s' * (total != 1)}"
        if total:
            counts = (f"{self.counts[each]:,} {each}" for each in Verdict if self.counts[each])
            line += f": {', '.join(counts)}. The slowest verdict took {self._slowest_ms:.2f} ms"
        typer.echo(
            f"{line}." + (f" Inputs that could not be judged: {self.problems:,}." * bool(self.problems))
        )

    def _fields(self, entry: Entry) -> dict[str, object]:
        fields: dict[str, object] = {
            "source": entry.source,
            "time_s": _rounded(entry.time_s, 6),
            "verdict": entry.verdict,
            "label": entry.label,
            "confidence": _rounded(entry.confidence, 6),
            "reason": entry.reason,
            "latency_ms": _rounded(entry.latency_ms, 4),
        }
        if entry.confidence is None and entry.deviation is not None:
            fields["deviation"] = _rounded(entry.deviation, 4)
        if entry.x_mm is not None:
            fields |= {"x_mm": entry.x_mm, "y_mm": entry.y_mm}
        return fields | {"spot_verdict": entry.spot_verdict} if self._several else fields

    def _row(self, number: int, entry: Entry) -> str:
        where = printable(entry.source) if entry.x_mm is None else f"{entry.x_mm:g}, {entry.y_mm:g} mm"
        where = where if len(where) <= LONGEST_WHERE else f"...{where[3 - LONGEST_WHERE :]}"
        self._where_width = max(self._where_width, len(where))
        confidence, deviation = (
            "" if each is None else f"{min(each, 99.99):.2f}" for each in (entry.confidence, entry.deviation)
        )
        verdict = typer.style(f"{entry.verdict:7}", fg=COLOURS[entry.verdict], bold=True)
        spot = f"; the spot: {entry.spot_verdict.upper()}" if self._several and entry.spot_verdict else ""
        when = "" if self._images else f" {entry.time_s:8.3f}"
        return (
            f"{number:5}{when}  {verdict}  {printable(entry.label or ''):13} {confidence:>5} "
            f"{deviation:>5} {entry.latency_ms:6.2f}  {where:{self._where_width}}  "
            f"{printable(entry.reason)}{spot}"
        )


def _rounded(value: float | None, digits: int) -> float | None:
    """JSON has no NaN."""
    return round(value, digits) if value is not None and math.isfinite(value) else None
