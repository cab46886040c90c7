"""Kills `tapedge run` at random moments, and checks that its log opens and holds every tap that it printed.

python -m tapedge_bench.instrument.kill_log --kills 200
"""

import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import typer

from tapedge.inspection.log.database import Log

KILLS_A_LOG = 10


def kill_once(log_path: Path, after_lines: int, then_s: float) -> list[str]:
    """The lines that were printed. With `after_lines` 0, the time counts from the opening of the log."""
    command = "-m tapedge run --model densenet_int8.tflite --rig sim --taps 100000 --json --log"
    arguments = [sys.executable, *command.split(), str(log_path)]
    lock = Path(f"{log_path}-lock")
    lock.unlink(missing_ok=True)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        assert run.stdout and run.stderr
        lines = [run.stdout.readline() for _ in range(after_lines)]
        while not after_lines and not lock.exists() and run.poll() is None:
            time.sleep(0.0005)
        time.sleep(then_s)
        if run.poll() is not None:
            raise RuntimeError(f"The run ended by itself: {run.stderr.read()}")
        run.kill()
        return lines + run.stdout.readlines()


def missing_from(log_path: Path, printed: list[str]) -> int:
    """How many of the lines are not the last job's first taps, each with its audio."""
    with closing(sqlite3.connect(log_path)) as database:
        if database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            raise RuntimeError(f"{log_path} is damaged.")
    if not printed:
        return 0
    with Log(log_path) as log:
        kept = {
            (round(entry.time_s, 6), entry.verdict)
            for entry in log.each_entry(log.jobs()[-1].id)
            if log.clip(entry.seq) or not entry.scores
        }
    return sum((tap["time_s"], tap["verdict"]) not in kept for tap in map(json.loads, printed))


def kill_often(folder: Path, kills: int, seed: int = 0) -> tuple[int, int]:
    """(taps printed, taps missing). Each log is killed several times, also while it is made or recovered."""
    rng, printed, missing = random.Random(seed), 0, 0
    for number in range(kills):
        log_path = folder / f"{number // KILLS_A_LOG}.db"
        early = number % 4 == 0
        lines = kill_once(log_path, 0 if early else rng.randint(1, 100), rng.uniform(0, 0.03))
        printed, missing = printed + len(lines), missing + missing_from(log_path, lines)
    return printed, missing


def main(kills: int = 200, seed: int = 0) -> None:
    with tempfile.TemporaryDirectory(prefix=".kill-log-", dir=".") as folder:
        printed, missing = kill_often(Path(folder), kills, seed)
    print(f"{kills} kills: every log was sound, and {missing} of {printed:,} printed taps were missing.")
    sys.exit(1 if missing else 0)


if __name__ == "__main__":
    typer.run(main)
