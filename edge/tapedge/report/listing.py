"""What the inspector is looking at, and the list of a job's items that goes with it."""

from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from tapedge.arrays import Array
from tapedge.report.content import Report
from tapedge.report.survey import ASIDE, DEFECT, MATCH, PASS, RETAP, UNSURE, VERDICTS

PAGE = 12
Filter = Literal["all", "open", "defect", "unsure", "retap", "green", "reviewed"]


class Selection(BaseModel):
    """The page keeps this in its address, so that a reload comes back to it.

    follow: go on to whichever job the instrument takes up. The spot is `tap`, or the cell at `x`, `y`.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    log: str = ""
    job: int | None = None
    follow: bool = True
    tap: int | None = None
    x: float | None = None
    y: float | None = None
    layer: Literal["verdict", "score"] = "verdict"
    filter: Filter | None = None
    search: Annotated[str, Field(max_length=200)] = ""
    page: Annotated[int, Field(ge=0)] = 0


class Listing:
    """Files are listed in their order, and live taps newest first. Under a map, only those to review."""

    def __init__(self, report: Report, view: Selection) -> None:
        self._report, self._view, self._items = report, view, report.items
        self.filter = view.filter or ("open" if report.chart else "all")
        self._newest_first = not (report.chart or report.survey.job.from_files)

    @cached_property
    def _masks(self) -> dict[Filter, tuple[str, Array]]:
        state, reviewed = self._items["state"], self._items["reviewed"]
        return {
            "all": ("All", state >= 0),
            "open": ("To review", (state >= UNSURE) & ~reviewed),
            "defect": ("Defect", state == DEFECT),
            "unsure": ("Unsure", state == UNSURE),
            "retap": ("No verdict", np.isin(state, (RETAP, ASIDE))),
            "green": ("Pass or match", np.isin(state, (PASS, MATCH))),
            "reviewed": ("Reviewed", reviewed),
        }

    @property
    def filters(self) -> dict[str, Any]:
        options = [(name, f"{text} ({mask.sum():,})") for name, (text, mask) in self._masks.items()]
        return {"chosen": self.filter, "options": options}

    @cached_property
    def matches(self) -> Array:
        """The items that pass the filter, and have the search in their file's name or as their number."""
        items = self._items[self._masks[self.filter][1]]
        if search := self._view.search.strip().casefold():
            sources = [
                code for name, code in self._report.survey.sources.items() if search in name.casefold()
            ]
            number = int(search) if search.isdecimal() and len(search) < 16 else 0
            items = items[np.isin(items["source"], sources) | (items["tap"] == number)]
        return items[::-1] if self._newest_first else items

    @property
    def pages(self) -> int:
        return max(-(-len(self.matches) // PAGE), 1)

    @property
    def page(self) -> int:
        return min(self._view.page, self.pages - 1)

    @property
    def rows(self) -> list[tuple[int, str, str, bool]]:
        """(tap, final verdict, class, whether the inspector has decided it) for this page."""
        names = list(self._report.survey.labels)
        rows = self.matches[self.page * PAGE :][:PAGE][["tap", "state", "label", "reviewed"]].tolist()
        return [(tap, VERDICTS[state], names[label], done) for tap, state, label, done in rows]

    def neighbours(self, tap: int) -> tuple[int | None, int | None]:
        """The taps listed before and after this one, which itself may have left the list."""
        taps = self.matches["tap"]
        lower, higher = taps[taps < tap], taps[taps > tap]
        pair = int(lower.max()) if len(lower) else None, int(higher.min()) if len(higher) else None
        return (pair[1], pair[0]) if self._newest_first else pair
