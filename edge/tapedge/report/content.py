"""Everything that a report says, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Event, JudgeInfo
from tapedge.report.drawing import summary
from tapedge.report.indications import Comparison, compare
from tapedge.report.survey import STATES, UNSURE, Chart, Survey, count_states
from tapedge.taps.outlines import Outline

if TYPE_CHECKING:
    from tapedge.report.rejudge import SecondOpinion

JOBS_NAMED = 5


@dataclass(frozen=True)
class Report:
    """The log must stay open while this is in use. `outlines` are the part's known defects."""

    log: Log
    survey: Survey
    outlines: Sequence[Outline] = ()
    second: "SecondOpinion | None" = None

    @cached_property
    def chart(self) -> Chart | None:
        return self.survey.chart()

    @property
    def name(self) -> str:
        """The part and its serial, on one short line."""
        return self.survey.job.short_name or self.survey.job.title

    @property
    def other_jobs(self) -> list[str]:
        """A line on the rest of the log, if there is any: one part's result must not pass for all of them."""
        others = [job.title for job in self.log.jobs() if job.id != self.survey.job.id]
        shown = ", ".join(["..."] * (len(others) > JOBS_NAMED) + others[-JOBS_NAMED:])
        return [f"This is only {self.survey.job.title}. --job N gives another: {shown}."] if others else []

    @property
    def of_images(self) -> bool:
        return self.survey.job.rig == "images"

    @property
    def item(self) -> str:
        """What each entry of the job is."""
        return "image" if self.of_images else "tap"

    @property
    def counts(self) -> dict[str, int]:
        """Cells by state, or spots where there is no map."""
        return self.chart.counts if self.chart else count_states(self.survey.spots()["state"])

    @property
    def judges(self) -> list[JudgeInfo]:
        known = self.log.judges()
        return [known[number] for number in self.survey.judges]

    @property
    def known(self) -> list[Comparison]:
        if self.chart is None or not self.outlines:
            return []
        return compare(self.chart.lattice, self.chart.indications, self.outlines)

    @cached_property
    def unmapped(self) -> list[tuple[int, str]]:
        """(tap, verdict) of the spots that no map shows and that are defective, unsure or never settled."""
        spots = self.survey.spots()
        spots = spots[spots["state"] >= UNSURE]
        if self.chart:
            spots = spots[self.chart.lattice.cells(spots["x_mm"], spots["y_mm"]) < 0]
        spots = spots[np.argsort(-spots["state"].astype(int), kind="stable")]
        settled = [(tap, STATES[state]) for tap, state in spots[["tap", "state"]].tolist()]
        return settled + [(tap, "retap") for tap in self.survey.unsettled]

    @property
    def cleared(self) -> list[tuple[int, str]]:
        """(tap, verdict) of the defect calls that the inspector went back and tapped over."""
        return [(tap, "defect") for tap in self.chart.cleared.tolist()] if self.chart else []

    @property
    def equipment(self) -> list[tuple[str, str]]:
        """(name, text) of each setting that the job was run with."""
        settings = self.survey.job.settings
        flat = {name: value for name, value in settings.items() if not isinstance(value, dict)}
        flat |= settings.get("equipment", {})
        return [
            (name.capitalize().replace("_ms", ", ms").replace("_hz", ", Hz").replace("_", " "), str(value))
            for name, value in flat.items()
            if value not in (None, "")
        ]

    def moment(self, event: Event) -> str:
        """When something happened, by the taps: the instrument's clock cannot be trusted."""
        before = self.log.entry(event.after_tap)
        return (
            f"After tap {event.after_tap}" if before and before.job == event.job else "Before the first tap"
        )

    @property
    def result(self) -> tuple[str, str]:
        """The state that sums the job up, and a headline. It is `pass` only if every cell or spot passed."""
        counts, off_map = self.counts, {verdict for _, verdict in self.unmapped}
        if counts["defect"] or "defect" in off_map:
            return "defect", "Defects found"
        if not (counts["pass"] or counts["match"] or counts["unsure"]):
            return "untapped", "Nothing inspected"
        failed = [event.after_tap for event in self.survey.of_kind("check") if event.verdict != "ok"]
        if max(failed, default=0) >= self.survey.spots()["tap"][0]:
            return "unsure", "No defect found, but a reference check failed"
        if counts["unsure"] or counts["untapped"] or off_map:
            return "unsure", "No defect found, but not all was passed"
        if counts["match"]:
            return "match", "Like the reference, which no known defect has tested"
        return "pass", "No defect found"

    @property
    def summary(self) -> str:
        if self.chart:
            return summary(self.chart)
        tally = self.counts | {"without a verdict": len(self.survey.unsettled)}
        counts = ", ".join(f"{count:,} {state}" for state, count in tally.items() if count)
        things = "Images" if self.of_images else "Spots"
        return f"{things}: {counts or 'none'}. There is no map, because the job has no grid or positions."
