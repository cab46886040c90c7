"""Collecting good taps from a live rig, with no model: for data sets, references, checks and teaching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tapedge.card.form import Equipment
from tapedge.errors import RigError
from tapedge.inspection.display import say_fault
from tapedge.inspection.judging.judge import Judge, SpotCheck
from tapedge.inspection.judging.outputs import tap_fault
from tapedge.inspection.judging.verdict import MISSED, Verdict
from tapedge.inspection.log.records import Clip, Progress
from tapedge.inspection.sources.tapper import Tapper
from tapedge.rig.rig import open_rig
from tapedge.rig.settings import load_settings
from tapedge.rig.signals import RISING, SHORT
from tapedge.taps.tap import Framing, Tap
from tapedge.taps.tapset import TapSet, sound_classes
from tapedge.terminal import say

REFERENCE_SPOTS = 4
TAPS_A_SPOT = 5
MOVE_S = 1.5
LEAD_IN_S = 0.05  # enough for the detector to measure the noise, when a clip is read as a file
MOST_REJECTED = 20


class Collector:
    """`watch` hears at every step how the task called `name` is going, and cancels it by raising."""

    def __init__(
        self, tapper: Tapper, name: str = "", watch: Callable[[Progress], None] = lambda _: None
    ) -> None:
        self._tapper, self._name, self._watch = tapper, name, watch
        self.simulated = tapper.rig.simulated
        self._compiled: Framing | None = None

    @property
    def equipment(self) -> Equipment:
        return self._tapper.rig.equipment

    def listen_as(self, framing: Framing) -> None:
        self._tapper.restart(framing)

    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        """For computing that keeps the loop away."""
        self._tapper.pause()
        self._watch(Progress(self._name, what))
        with self._tapper.rig.watchdog.slow():
            yield

    def collect(
        self, prompt: str, count: int, keep: Callable[[Clip], None] | None = None, label: str = "good"
    ) -> list[Tap]:
        """`count` clean taps on one spot of `label`; `keep` gets their audio. The second button cancels."""
        tapper, taps, rejected = self._tapper, list[Tap](), 0
        if self._compiled != tapper.framing:  # The first call compiles, which no tap can wait for.
            with self.working("Getting ready."):
                tap_fault(Tap(np.ones(tapper.framing.length, np.float32)), tapper.framing)
            self._compiled = tapper.framing
            tapper.restart(tapper.framing)
        say(prompt)
        progress = Progress(self._name, prompt, 0, count)
        tapper.armed = tapper.wait_for_beeps = True
        tapper.position = None if sound_classes([label]) else tapper.rig.find_flaw(label)
        tapper.rig.signals.waiting = False
        try:
            while len(taps) < count:
                self._watch(progress)
                heard = tapper.step()
                if tapper.ended:
                    raise KeyboardInterrupt
                if tapper.command:
                    tapper.command = None
                    raise RigError("Cancelled with the button.")
                if heard is None:
                    continue
                fault = tapper.objection() or (heard.tap and tap_fault(heard.tap, tapper.framing))
                if fault or heard.tap is None:
                    tapper.show(Verdict.RETAP)
                    say(f"  again: {fault or MISSED.reason}")
                    progress = progress._replace(prompt=f"{prompt} Again: {fault or MISSED.reason}.")
                    if (rejected := rejected + 1) == MOST_REJECTED:
                        raise RigError(f"{MOST_REJECTED} taps in a row were no good; run tapedge doctor.")
                    continue
                taps.append(heard.tap)
                rejected, progress = 0, Progress(self._name, prompt, len(taps), count)
                tapper.beep(SHORT if len(taps) < count else RISING)
                say(f"  {len(taps)} of {count}")
                if keep:
                    tapper.tape.mark(heard.onset, keep, LEAD_IN_S)
            progress, until = progress._replace(prompt="That spot is done."), tapper.rig.clock() + MOVE_S
            while not tapper.ended and tapper.rig.clock() < until:
                self._watch(progress)
                tapper.idle(min(tapper.rig.clock() + 0.1, until))
        finally:
            tapper.tape.cut_short()
            tapper.armed = tapper.wait_for_beeps = False
        return taps

    def collect_spots(self, what: str, spots: int, count: int) -> TapSet:
        """`count` taps on each of several spots, labelled `what`."""
        prompts = [f"Tap {what} spot {number + 1} of {spots}, {count} times." for number in range(spots)]
        taps = [tap for prompt in prompts for tap in self.collect(prompt, count, label=what)]
        names = [f"{what} {number // count}" for number in range(len(taps))]
        return TapSet.of(taps, self._tapper.framing, what, spots=names)

    def check(self, judge: Judge) -> SpotCheck:
        judge.equip(self.equipment)
        check = judge.check(self.collect(f"Tap a known good spot {TAPS_A_SPOT} times.", TAPS_A_SPOT))
        self._tapper.show(Verdict.MATCH if check.ok else Verdict.DEFECT)
        self._tapper.idle(self._tapper.rig.clock() + MOVE_S)
        return check


def describe_check(check: SpotCheck) -> str:
    drift = "" if check.drift is None else f"; drift {check.drift:.2f}, where 1 is the limit"
    return f"The check {'succeeded' if check.ok else 'FAILED'}: {check.reason}{drift}."


@contextmanager
def open_collector(
    framing: Framing, rig: str | None, settings: Path | None, seed: int = 0
) -> Iterator[Collector]:
    with open_rig(rig or "pi", load_settings(settings), framing.rate_hz, seed=seed) as opened:
        if opened.simulated:
            say("SIMULATED: these taps come from a simulated panel.")
        yield Collector(Tapper(opened, framing, say_fault))
