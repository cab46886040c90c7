"""Steps done and time left, on stderr: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress

LINE_EVERY_S = 15


@contextmanager
def showing(title: str, total: int, then: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function that hears of steps done; several at once were resumed. `then` more will follow."""
    console = Console(stderr=True, markup=False, highlight=False)
    started = last_line = time.monotonic()
    done = timed = 0

    def advance(steps: int) -> None:
        nonlocal done, timed, last_line
        done, now = done + steps, time.monotonic()
        if steps > 1:
            console.print(f"{title}: resuming after step {done:,}")
        elif steps:
            timed += 1
            minutes, seconds = divmod(round((now - started) / timed * (total + then - done)), 60)
            text = f"{title}: step {done:,} of {total:,}, {minutes}:{seconds:02} left"
            bar.update(task, completed=done, description=text)
            if not console.is_terminal and (now > last_line + LINE_EVERY_S or done == total):
                console.print(text)
                last_line = now

    with Progress(
        BarColumn(), "{task.description}", console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=total)
        yield advance
