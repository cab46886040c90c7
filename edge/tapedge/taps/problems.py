"""What is wrong with DATA, or was left out of it: each kind is told once, with a count and the names."""

import re
from collections.abc import Iterable, Sequence

from tapedge.errors import DataError
from tapedge.terminal import say_once

KINDS_SHOWN = 20
NAMES_SHOWN = 20


class Problem(str):
    """A sentence about one file or row. Those of one kind differ only in names, numbers and quoted values."""

    name: str
    kind: str

    @staticmethod
    def of(text: str, name: object, *other_names: object) -> "Problem":
        problem = Problem(text)
        for each in sorted(map(str, (name, *other_names)), key=len, reverse=True):
            text = text.replace(each, "")
        problem.name, problem.kind = str(name), re.sub(r"""'.*?'|".*?"|\d+([.,]\d+)*""", "", text)
        return problem


def kind_of_problem(problem: str) -> str:
    return problem.kind if isinstance(problem, Problem) else problem


def summarised(problems: Iterable[str]) -> list[str]:
    """A line for each kind."""
    kinds: dict[str, list[str]] = {}
    for problem in dict.fromkeys(problems):
        kinds.setdefault(kind_of_problem(problem), []).append(problem)
    lines = [f"{first} {likewise(rest)}" if rest else first for first, *rest in kinds.values()]
    if len(lines) > KINDS_SHOWN:
        lines[KINDS_SHOWN:] = [f"and {sum(map(len, list(kinds.values())[KINDS_SHOWN:])):,} more."]
    return lines


def likewise(problems: Sequence[str]) -> str:
    names = list(dict.fromkeys(getattr(problem, "name", problem) for problem in problems))
    shown = ", ".join(names[:NAMES_SHOWN])
    return f"The same for {len(problems):,} more: {shown}{', ..' * (len(names) > NAMES_SHOWN)}."


def report_problems(problems: Sequence[str]) -> None:
    """Raises one error that lists them, if there are any."""
    if (count := len(set(problems))) == 1:
        raise DataError(problems[0])
    if count:
        raise DataError("\n  ".join([f"The data has {count:,} problems:", *summarised(problems)]))


def say_left_out(reasons: Iterable[str]) -> None:
    for line in summarised(reasons):
        say_once(f"Left out: {line}")
