"""Estimates a network's time on each Raspberry Pi: `python -m tapedge_bench.engine.pi_estimate [--model M]`.

QEMU runs one tap and counts how often each straight run of instructions executes; llvm-mca gives each run's
cycles in a steady state. Every load is taken to hit the first-level cache, and every branch to be predicted.
"""

import json
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import typer

from tapedge.engine.compiler.target import PI_CORES
from tapedge.graph.form import Conv, Graph
from tapedge.graph.modelfile import find_model
from tapedge.graph.read import read_graph
from tapedge_bench.engine.emulation import run_emulated

_ITERATIONS = 30
_BRANCH = re.compile(r"(b|bl|br|blr|b\.\w+|cbn?z|tbn?z|ret|svc)\b")
_MULTIPLIES = {r"sdot\s": 16, r"sm(lal|ull)2?\s+v\d+\.8h": 8, r"sm(lal|ull)2?\s+v\d+\.4s": 4}
# QEMU ends a block at a page's end, and after this many instructions.
_PAGE_BYTES, _MAX_BLOCK = 4096, 512


@dataclass(frozen=True)
class Board:
    """`peak` is int8 multiplies a cycle; `model` is the nearest core that llvm-mca knows well."""

    name: str
    core: str
    model: str
    gigahertz: float
    peak: int


BOARDS = (
    Board("Zero 2 W", "cortex-a53", "cortex-a53", 1.0, 4),
    Board("Pi 4", "cortex-a72", "cortex-a72", 1.8, 4),
    Board("Pi 5", "cortex-a76", "neoverse-n1", 2.4, 32),
)


@dataclass(frozen=True)
class Block:
    instructions: list[str]
    count: int
    cycles: float

    @property
    def multiplies(self) -> int:
        return sum(n for line in self.instructions for name, n in _MULTIPLIES.items() if re.match(name, line))


def trace(graph: Graph, board: Board) -> list[Block]:
    """The blocks that one tap executes."""
    with tempfile.TemporaryDirectory() as name:
        folder, options = Path(name), ["-cpu", board.core, "-d", "exec,nochain", "-D", "trace"]
        run_emulated(graph, np.zeros((1, graph.input.size)), PI_CORES[board.core], folder, options)
        counts = Counter(re.findall(r"^Trace.*?\[\w+/(\w+)/", (folder / "trace").read_text(), re.MULTILINE))
        listing = _output(
            "llvm-objdump-19", "-d", "--no-show-raw-insn", "--mattr=+dotprod", str(folder / "program")
        )
    code = {
        int(address, 16): text for address, text in re.findall(r"^ +(\w+):\s+(.*)", listing, re.MULTILINE)
    }
    blocks = [_block(code, int(start, 16)) for start in counts]
    source = "\n".join(line for block in blocks for line in ("# LLVM-MCA-BEGIN", *block, "# LLVM-MCA-END"))
    options = [
        f"-mcpu={board.model}",
        f"-iterations={_ITERATIONS}",
        "-all-views=false",
        "-summary-view",
        "-json",
    ]
    regions = json.loads(_output("llvm-mca-19", "-mtriple=aarch64", *options, text=source))["CodeRegions"]
    cycles = [region["SummaryView"]["TotalCycles"] / _ITERATIONS for region in regions]
    return [Block(*parts) for parts in zip(blocks, counts.values(), cycles, strict=True)]


def _output(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def _block(code: dict[int, str], address: int) -> list[str]:
    lines: list[str] = []
    while True:
        # llvm-mca charges a call 100 cycles, and wants no addresses.
        line = re.sub(r" 0x\w+( <.*|$)|\t0x\w+ <.*", " .", code[address])
        lines.append("b ." if re.match(r"bl|svc|ret", line) else line)
        address += 4
        if _BRANCH.match(line) or address % _PAGE_BYTES == 0 or len(lines) == _MAX_BLOCK:
            return lines


def main(model: Path = Path("densenet_int8.tflite")) -> None:
    """Print the estimates for an int8 model as a Markdown table."""
    graph = read_graph(find_model(model))
    needed = sum(
        node.op.weights.size * node.output.length for node in graph.nodes if isinstance(node.op, Conv)
    )
    print(
        "| Board | Core | Estimated cycles | Estimated ms | Inner loops, of peak | Whole network, of peak |"
    )
    print("|---|---|---|---|---|---|")
    for board in BOARDS:
        blocks = trace(graph, board)
        cycles = sum(block.count * block.cycles for block in blocks)
        inner = [block for block in blocks if block.multiplies]
        rate = sum(b.count * b.multiplies for b in inner) / sum(b.count * b.cycles for b in inner)
        print(
            f"| {board.name} | {board.core}, {board.gigahertz} GHz | {cycles:,.0f} "
            f"| {cycles / board.gigahertz / 1e6:.2f} "
            f"| {rate / board.peak:.0%} | {needed / cycles / board.peak:.0%} |"
        )


if __name__ == "__main__":
    typer.run(main)
