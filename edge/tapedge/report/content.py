"""Everything that a report says, whatever its format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from tapedge.arrays import Array
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event, JudgeInfo
from tapedge.report.drawing import number, percent, summary
from tapedge.report.files import FileResult, file_results
from tapedge.report.indications import Comparison, compare
from tapedge.report.survey import ASIDE, DEFECT, PASS, RETAP, UNSURE, VERDICTS, Chart, Survey, count_states
from tapedge.taps.outlines import Outline

if TYPE_CHECKING:
    from tapedge.report.rejudge import SecondOpinion

JOBS_NAMED = 5
_DETECTION = ("Simulated", "Tested on", "Detection", "Promise")
NOT_ENDED = "This job has not been ended: it is still running, or it was broken off."


@dataclass(frozen=True)
class Report:
    """The log must stay open while this is in use.

    outlines: the part's known defects. running: the instrument says that it has this job in hand.
    """

    log: Log
    survey: Survey
    outlines: Sequence[Outline] = ()
    second: "SecondOpinion | None" = None
    running: bool = False

    @cached_property
    def chart(self) -> Chart | None:
        return self.survey.chart()

    @cached_property
    def items(self) -> Array:
        """The survey's items, without the spots of a guided scan that were tapped again or skipped.

        One that is undecided has no class, whichever the model rated highest.
        """
        items = self.survey.items()
        items["label"][np.isin(items["state"], (UNSURE, RETAP))] = 0
        if self.chart and self.survey.job.grid and not self.survey.job.from_files:
            return items[self._off_map(items) | np.isin(items["tap"], self.chart.taps)]
        return items

    def _off_map(self, items: Array) -> Array:
        if self.chart is None:
            return np.ones(len(items), bool)
        return np.asarray(
            (self.chart.lattice.cells(items["x_mm"], items["y_mm"]) < 0) | (items["state"] > DEFECT)
        )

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

    @cached_property
    def counts(self) -> dict[str, int]:
        """Cells by state, or spots where there is no map."""
        states = self.items["state"]
        return self.chart.counts if self.chart else count_states(states[states <= DEFECT])

    def _count(self, state: int) -> int:
        return int((self.items["state"] == state).sum())

    @property
    def undecided(self) -> float:
        """The unsure share of the tapped area. With no map, that of the items, counting the unjudged."""
        if self.chart:
            return self.chart.undecided
        return (self._count(UNSURE) + self._count(RETAP)) / (len(self.items) or 1)

    @cached_property
    def judges(self) -> list[JudgeInfo]:
        """Those that judged a tap, or else the one that is about to."""
        known, chosen = self.log.judges(), [event.judge for event in self.survey.of_kind("use")[-1:]]
        return [known[number] for number in self.survey.judges or chosen if number]

    @cached_property
    def files(self) -> list[FileResult]:
        """Empty for a live job, and for one whose map tells the result."""
        return file_results(self.survey, self.items) if self.survey.job.from_files and not self.chart else []

    @cached_property
    def known(self) -> list[Comparison]:
        if self.chart is None or not self.outlines:
            return []
        return compare(self.chart.lattice, self.chart.indications, self.outlines)

    @cached_property
    def unmapped(self) -> list[tuple[int, str]]:
        """(tap, verdict) of the items that no map shows and that are not green, defects first."""
        items = self.items[(self.items["state"] >= UNSURE) & self._off_map(self.items)]
        items = items[np.lexsort((items["state"], items["state"] != DEFECT))]
        return [(tap, VERDICTS[state]) for tap, state in items[["tap", "state"]].tolist()]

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

    def where(self, entry: Entry, *, short: bool = False) -> str:
        """Its position and its file, as far as it has them. `short`: only the first, and only one folder."""
        parts = [f"{number(entry.x_mm)}, {number(entry.y_mm)} mm"] if entry.position else []
        if self.survey.job.from_files and not (short and parts):
            name = "/".join(PurePath(entry.source).parts[-2:]) if short else entry.source
            parts.append(name + f", at {entry.time_s:.2f} s" * (entry.time_s >= 0.005))
        return "; ".join(parts) or f"{entry.time_s:.0f} s into the run"

    @cached_property
    def checks(self) -> list[Event]:
        """The job's own checks, and those of its reference or model that were made just before or next after.

        A check speaks for all the taps since the one before it, whichever job it was made in.
        """
        survey, own = self.survey, self.survey.of_kind("check")
        if survey.job.from_files:
            return own
        used = [judge.lineage for judge in self.judges]
        judges = {number for number, judge in self.log.judges().items() if judge.lineage in used}
        checks = [each for each in self.log.checks() if each.job == survey.job.id or each.judge in judges]
        if survey.last is None:
            before = [each for each in checks if survey.events and each.seq < survey.events[0].seq][-1:]
            return [each for each in before if each.verdict != "ok" or each.job is None] + own
        first, last = survey.first_tap, survey.last.seq
        before = [each for each in checks if each.after_tap < first][-1:]
        bearing = [each for each in before if each.verdict != "ok" or each.after_tap == first - 1]
        bearing += [each for each in checks if first <= each.after_tap < last]
        bearing += [each for each in checks if each.after_tap == last and each.job is None]
        bearing += [each for each in checks if each.after_tap >= last][:1]
        return sorted({each.seq: each for each in own + bearing}.values(), key=lambda each: each.seq)

    def moment(self, event: Event) -> str:
        """When something happened, by the taps: the instrument's clock cannot be trusted."""
        survey, own = self.survey, event.job == self.survey.job.id
        if not survey.last or event.after_tap < survey.first_tap:
            return "Before the first tap" if own else "Before this job"
        if event.after_tap >= survey.last.seq:
            return "After the last tap" if own else "After this job"
        return f"After tap {event.after_tap}"

    @cached_property
    def result(self) -> tuple[str, str]:
        """The state that sums the job up, and a headline. It is `pass` only if every cell or spot passed."""
        counts, off_map = self.counts, {verdict for _, verdict in self.unmapped}
        if counts["defect"] or "defect" in off_map:
            return "defect", "Defects found"
        if not (counts["pass"] or counts["match"] or counts["unsure"]):
            return "untapped", "Nothing inspected"
        if self.chart and self.chart.indications:
            return "unsure", "Possible defects, where unsure cells lean that way together"
        if not (counts["pass"] or counts["match"]):
            return "unsure", "Nothing decided: every verdict is unsure"
        if any(each.verdict != "ok" and each.after_tap >= self.survey.first_tap for each in self.checks):
            return "unsure", "No defect found, but a reference check failed"
        if self.survey.job.from_files and not self.survey.job.ended:
            return "unsure", "No defect found, but not all files were judged"
        if counts["unsure"] or counts["untapped"] or counts["skipped"] or off_map - {"aside"}:
            return "unsure", "No defect found, but not all was passed"
        if counts["match"]:
            return "match", "Like sound material, but too few known defects have tested that"
        return "pass", "No defect found in what was not set aside" if off_map else "No defect found"

    @property
    def summary(self) -> str:
        if self.chart:
            return summary(self.chart)
        tally = self.counts | {"without a verdict": self._count(RETAP), "set aside": self._count(ASIDE)}
        counts = ", ".join(f"{count:,} {state}" for state, count in tally.items() if count)
        text = f"{'Images' if self.of_images else 'Spots'}: {counts or 'none'}."
        if self.files and not self.of_images:
            text += f" Files: {len(self.files):,}."
        text += f" Undecided: {percent(self.undecided)}."
        names, defects = list(self.survey.labels), self.items["label"][self.items["state"] == DEFECT]
        classes = Counter(names[label] or "defect" for label in defects.tolist()).most_common()
        return text + f" Defects by class: {', '.join(f'{n:,} {name}' for name, n in classes)}." * bool(
            classes
        )

    @cached_property
    def warnings(self) -> list[str]:
        """What must be read with the result."""
        job, failed = self.survey.job, [each for each in self.checks if each.verdict != "ok"]
        found = [] if job.ended or self.running else [NOT_ENDED]
        found += [f"{self.moment(each)}, a check on a good spot failed." for each in failed]
        before = self.survey.items(overruled=False)
        was = before["state"][before["tap"].searchsorted(self.items["tap"])]
        for count, text in (
            (self._count(RETAP), "Without a verdict, and not yet settled by the inspector"),
            (self._count(ASIDE), "Set aside by the inspector, and so not inspected"),
            (((self.items["state"] == PASS) & (was != PASS)).sum(), "Passed by the inspector alone"),
            (len(self.cleared), "Defect calls replaced by a later tap"),
        ):
            found += [f"{text}: {count:,}."] if count else []
        for judge in self.judges:
            notes = [text for name, text in judge.card.get("describe", ()) if name == "Note"]
            notes += [] if judge.card.get("measured") else ["Its error rates have not been measured."]
            if judge.card.get("simulated") and not job.simulated:
                notes.append(f"It knows only simulated {self.item}s, so it says nothing of this real part.")
            found += [f"{judge.name}: {note}" for note in notes]
        return list(dict.fromkeys(found))

    @property
    def limits(self) -> list[str]:
        """What the method can miss, however clean the result."""
        if self.of_images:
            found = ["A flaw that does not show in the image, or that lies outside it."]
        else:
            found = ["A flaw that lies deep, under a thick skin or on the far side, or whose faces touch."]
            if self.chart:
                size = number(self.chart.lattice.smallest_flaw_mm)
                found.append(f"A flaw under {size} mm across, which can lie between taps.")
            else:
                found.append("A flaw away from the spots that were tapped: this job has no map of them.")
        for judge in self.judges:
            card = judge.card
            if judge.kind == "reference":
                found.append(f"A flaw that sounds like the good spots of {judge.name}.")
            elif defects := [name for name in card.get("classes", ()) if name not in card.get("sound", ())]:
                found.append(f"Any kind of flaw but those that {judge.name} was shown: {', '.join(defects)}.")
        return list(dict.fromkeys(found))

    @property
    def detection(self) -> list[str]:
        """What its tests on known flaws showed, for each judge that has had any."""
        told = [(judge.name, judge.says(*_DETECTION)) for judge in self.judges]
        return [f"{name}. " * (len(told) > 1) + text for name, text in told if text]

    @property
    def caveats(self) -> list[str]:
        """For a format that has room for only a few lines beside the result."""
        return [*self.warnings, f"This can miss: {' '.join(self.limits)}", *self.detection]

    @property
    def gist(self) -> list[str]:
        """The report in a few lines."""
        job = self.survey.job
        headline = f"Job {job.id}{' (SIMULATED)' * job.simulated}: {self.result[1]}."
        return [headline, self.summary, *(f"Warning: {each}" for each in self.warnings)]
