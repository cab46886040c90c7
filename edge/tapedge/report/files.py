"""What became of each file of a job."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tapedge.arrays import Array
from tapedge.report.survey import ASIDE, DEFECT, MATCH, PASS, RETAP, UNSURE, VERDICTS, Survey

_WORST_FIRST = (DEFECT, UNSURE, RETAP, ASIDE, MATCH, PASS)


class FileResult(NamedTuple):
    """A file has the final verdict of its worst spot, and the commonest class among such spots.

    decided_by: "instrument", "inspector", or "both" where the inspector decided only some of its spots.
    spots: how many it has of each final verdict.
    """

    source: str
    verdict: str
    label: str
    decided_by: str
    spots: dict[str, int]


def file_results(survey: Survey, items: Array) -> list[FileResult]:
    """In the order in which they were judged."""
    by_file: dict[int, list[tuple[int, int, bool]]] = defaultdict(list)
    for source, *spot in items[["source", "state", "label", "reviewed"]].tolist():
        by_file[source].append(tuple(spot))
    sources, labels, results = list(survey.sources), list(survey.labels), []
    for source, spots in by_file.items():
        states = Counter(state for state, _, _ in spots)
        worst = min(states, key=_WORST_FIRST.index)
        ((label, _),) = Counter(label for state, label, _ in spots if state == worst).most_common(1)
        reviewed = {each for _, _, each in spots}
        decided_by = "both" if len(reviewed) > 1 else "inspector" if True in reviewed else "instrument"
        counts = {VERDICTS[state]: states[state] for state in _WORST_FIRST if state in states}
        results.append(FileResult(sources[source], VERDICTS[worst], labels[label], decided_by, counts))
    return results
