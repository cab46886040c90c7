"""Estimates a whole tap on each Raspberry Pi, from its last block to its verdict, with every cache empty.

    python -m tapedge_bench.instrument.pi_whole_tap

The compiled call's cycles are those of `engine.pi_estimate`, for the Pi's own code. Python's and NumPy's
instructions, and all cache and branch misses, are counted on this machine by Callgrind, with caches
of the Pi's sizes. Each is charged in full: nothing is prefetched, and no two waits overlap.
"""

import os
import re
import subprocess
import tempfile
from collections import Counter
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer

from tapedge.engine.compiler import build
from tapedge.graph.form import Graph
from tapedge_bench.engine.pi_estimate import BOARDS, Board, trace
from tapedge_bench.instrument.tap_worker import BLOCK, Stream
from tapedge_bench.instrument.whole_tap import JUDGES, Contestant, KeepOption


@dataclass(frozen=True)
class Costs:
    """Caches are "bytes,ways,line". The costs are assumptions: round figures on the slow side."""

    instructions: str
    data: str
    last_level: str
    cycles_an_instruction: float  # of Python, for each x86 instruction, where nothing misses
    near_miss_cycles: int
    memory_ns: int
    branch_miss_cycles: int


COSTS = {
    "cortex-a53": Costs("32768,2,64", "32768,4,64", "524288,16,64", 1.3, 17, 150, 8),
    "cortex-a72": Costs("49152,3,64", "32768,2,64", "1048576,16,64", 0.8, 21, 150, 15),
    "cortex-a76": Costs("65536,4,64", "65536,4,64", "2097152,16,64", 0.5, 20, 120, 11),
}


def counted_events(dump: str) -> Counter[str]:
    """The totals of a Callgrind dump, and as `compiled` the instructions that lie in no file."""
    names, totals = (re.findall(rf"(?m)^{key}: (.*)", dump)[0].split() for key in ("events", "totals"))
    events = Counter(dict(zip(names, map(int, totals), strict=False)))
    own_costs = re.sub(r"(?m)^calls=.*\n.*\n", "", dump)
    for section in re.split(r"(?m)^ob=", own_costs):
        if section.startswith("???"):
            events["compiled"] += sum(map(int, re.findall(r"(?m)^\d+ (\d+)", section)))
    return events


def count(contestant: Contestant, judge: str, costs: Costs) -> Counter[str]:
    """The events of one green tap, after others have settled Python's own caches."""
    with tempfile.TemporaryDirectory(prefix="tapedge-") as folder:
        callgrind = (
            "valgrind --quiet --tool=callgrind --instr-atstart=no --cache-sim=yes --branch-sim=yes "
            "--compress-strings=no --compress-pos=no --dump-before=getppid "
            f"--log-file={folder}/log --I1={costs.instructions} --D1={costs.data} --LL={costs.last_level}"
        )
        with contestant.worker(judge, [*callgrind.split(), f"--callgrind-out-file={folder}/dump"]) as worker:
            worker.times_us("back-to-back", 20)
            # The worker obeys this only while it runs.
            with subprocess.Popen(
                ["callgrind_control", "--instr=on", str(worker.process.pid)],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as control:
                while control.poll() is None:
                    worker.times_us("back-to-back", 1)
            worker.times_us("cold", 2)
        last = max(Path(folder).glob("dump.*"), key=lambda path: int(path.suffix[1:]))
        return counted_events(last.read_text())


def compiled_graph(contestant: Contestant, judge: str) -> Graph:
    """The one that the judge runs for each tap."""
    with (
        tempfile.TemporaryDirectory(prefix="tapedge-") as cache,
        patch.dict(os.environ, contestant.environment | {"XDG_CACHE_HOME": cache}),
        patch.object(build, "build", wraps=build.build) as building,
        chdir(contestant.folder),
    ):
        Stream(judge, np.zeros((1, BLOCK), np.float32))
    (call,) = building.call_args_list
    graph: Graph = call.args[0]
    return graph


def estimate_ms(board: Board, compiled_cycles: float, events: Counter[str]) -> dict[str, float]:
    costs, cycle_ms = COSTS[board.core], 1e-6 / board.gigahertz
    near, far = (
        sum(events[name] for name in names.split()) for names in ("I1mr D1mr D1mw", "ILmr DLmr DLmw")
    )
    python_cycles = (events["Ir"] - events["compiled"]) * costs.cycles_an_instruction
    return {
        "compiled": compiled_cycles * cycle_ms,
        "python": (python_cycles + (events["Bcm"] + events["Bim"]) * costs.branch_miss_cycles) * cycle_ms,
        "misses": near * costs.near_miss_cycles * cycle_ms + far * costs.memory_ns / 1e6,
    }


def main(keep: KeepOption = None) -> None:
    """Prints a Markdown table. It needs Debian's valgrind, and takes some minutes."""
    print("| Judge | Board | Compiled call, ms | Python, ms | Cache misses, ms | Whole tap, ms |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(prefix="tapedge-") as folder:
        contestant = Contestant((keep or Path(folder)).resolve() / "now")
        contestant.prepare()
        for name, judge in JUDGES.items():
            graph = compiled_graph(contestant, judge)
            for board in BOARDS:
                cycles = sum(block.count * block.cycles for block in trace(graph, board))
                parts = estimate_ms(board, cycles, count(contestant, judge, COSTS[board.core])).values()
                figures = " | ".join(f"{each:.2f}" for each in (*parts, sum(parts)))
                print(f"| {name} | {board.name} | {figures} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
