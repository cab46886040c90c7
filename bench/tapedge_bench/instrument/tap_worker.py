"""Streams a recording through the detector and a judge, in a process of its own, as a microphone would.

It is run by its path, under this tapedge or an older one, and so imports nothing of the benchmarks.
Each line of its input is `PACE COUNT`. It answers with the microseconds from the last block to the verdict
of that many green taps.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np

from tapedge.arrays import Floats
from tapedge.inspection.judges import choose_model, choose_reference
from tapedge.taps.detector import Detector

BLOCK = 256
MOST_TRIES = 200
EVICTING_BYTES = 8 << 20


class Stream:
    """`name` is a model's file or a reference. `blocks` are (n, BLOCK), and are played in a loop."""

    def __init__(self, name: str, blocks: Floats) -> None:
        self._judge = (choose_model(Path(name)) if Path(name).suffix else choose_reference(name))[0]
        self._detector = Detector(self._judge.framing, 0.05, simulated=True)
        self._blocks = (blocks[number % len(blocks)] for number in count())
        self._evicting = np.ones(EVICTING_BYTES, np.uint8)

    def green_taps_us(self, pace: str) -> Iterator[float]:
        while True:
            for _ in range(MOST_TRIES):
                verdict, took_us = self._next_tap(pace)
                if verdict in ("pass", "match"):
                    yield took_us
                    break
            else:
                sys.exit(f"None of {MOST_TRIES} sound taps was green.")

    def _next_tap(self, pace: str) -> tuple[str, float]:
        """`paced` waits for each block. `cold` empties the caches, and marks the tap for Callgrind."""
        detector, framing = self._detector, self._judge.framing
        while True:
            block, onset = next(self._blocks), detector.pending
            last = onset is not None and onset - framing.lead + framing.length <= detector.position + BLOCK
            if pace == "paced":
                time.sleep(BLOCK / framing.rate_hz)
            elif pace == "cold" and last:
                self._evicting[::64].sum()
                os.getppid()
            start = time.perf_counter_ns()
            for tap in detector.feed(block):
                verdict = self._judge.judge(tap).verdict
                took_us = (time.perf_counter_ns() - start) / 1e3
                if pace == "cold":
                    os.getppid()
                return verdict, took_us


if __name__ == "__main__":
    stream = Stream(sys.argv[1], np.load("stream.npy").reshape(-1, BLOCK))
    for line in sys.stdin:
        pace, taps = line.split()
        print(json.dumps(list(islice(stream.green_taps_us(pace), int(taps)))), flush=True)
