"""From a float graph to a checked int8 file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.card.file import with_card
from tapedge.card.form import Card
from tapedge.engine.model import OWN_RUNTIME
from tapedge.engine.native import compile_graph
from tapedge.engine.stock import OPENERS
from tapedge.errors import ModelError, SettingsError
from tapedge.files import write_output
from tapedge.graph import interpreter
from tapedge.graph.form import Conv, Graph
from tapedge.graph.head import gives_probabilities
from tapedge.graph.modelfile import format_of
from tapedge.graph.read import read_listing
from tapedge_calibration.quantise.conversion import Conversion
from tapedge_calibration.quantise.faults import error_shares
from tapedge_calibration.quantise.sample import in_batches
from tapedge_export.carry import carried_over
from tapedge_export.fidelity import LEAST_ACCURACY_KEPT, Fidelity, compare
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite

WRITERS = {".tflite": to_tflite, ".onnx": to_onnx}
TRIMS = (0.01, 0.05)
"""Each further attempt lets this share of the loudest taps saturate, which leaves the others finer steps."""
FLOAT_ROUNDS = 4
"""Attempts after those, each of which leaves in float the layers most at fault."""
COMPILED_FROM = 500
"""Taps from which compiling the float graph saves time."""
BLAMED_TAPS = 8


@dataclass(frozen=True)
class _Attempt:
    conversion: Conversion
    content: bytes
    found: Floats
    fidelity: Fidelity


def writer_for(out: Path) -> Callable[..., bytes]:
    if out.suffix.lower() not in WRITERS:
        raise SettingsError(f"A network is written as .tflite or .onnx, not as {out.name}; change --out.")
    return WRITERS[out.suffix.lower()]


def export_network(
    graph: Graph,
    out: Path,
    calibration: Array,
    *,
    held_out: Array | None = None,
    labels: Array | None = None,
    card: Card | None = None,
    input_shape: Sequence[int] | None = None,
    examples: str = "taps",
) -> Fidelity:
    """Quantises a float graph, runs the result in its format's stock runtime, and writes it if it is true.

    calibration, held_out: (taps, input values). The check is on `held_out`, or else on `calibration`.
    labels: the class number of each checked tap, or -1.
    card: the float model's, to carry over.
    input_shape: that of the file's input, if not the writer's own. examples: what to call the inputs.
    """
    write = writer_for(out)
    checked = calibration if held_out is None else held_out
    first = Conversion(graph, calibration)
    exact = float_outputs(first.source, checked)

    def check(conversion: Conversion) -> _Attempt:
        content = write(conversion.graph, input_shape)
        found = stock_outputs(content, checked)
        fidelity = compare(
            exact, found, labels, gives_probabilities(graph), len(content), held_out is not None
        )
        return _Attempt(
            conversion,
            content,
            found,
            replace(fidelity, in_float=conversion.part.in_float, examples=examples),
        )

    def blame(attempt: _Attempt) -> dict[int, float]:
        changed = exact.argmax(1) != attempt.found.argmax(1)
        worst = np.lexsort((np.abs(attempt.found - exact).max(1), changed))[-BLAMED_TAPS:]
        shares = list(error_shares(attempt.conversion, checked[worst]).items())
        return {number: share for number, share in shares[:3] if share >= shares[0][1] / 4}

    def attempts() -> Iterator[_Attempt]:
        yield (plain := check(first))
        for trimmed in TRIMS if first.peaks_vary else ():
            yield check(Conversion(graph, calibration, trimmed))
        spoiled = set(at_fault := blame(plain))
        for _ in range(FLOAT_ROUNDS):
            if not _multiplies_in_int8(conversion := Conversion(graph, calibration, spoiled=spoiled)):
                break
            yield (mixed := check(conversion))
            spoiled |= set(blame(mixed))
        raise ModelError(f"{out} was not written. {_explain(first.source, at_fault, plain.fidelity)}")

    best = next(attempt for attempt in attempts() if attempt.fidelity.acceptable)
    content = with_card(best.content, carried_over(card, exact, best.found)) if card else best.content
    write_output(out, content)
    return replace(best.fidelity, size_bytes=len(content))


def float_outputs(graph: Graph, inputs: Array) -> Floats:
    """(taps, outputs)"""
    if len(inputs) < COMPILED_FROM:
        return np.concatenate([interpreter.run(graph, batch) for batch in in_batches(graph, inputs)])
    return np.array(list(map(compile_graph(graph).run, inputs)))


def stock_outputs(content: bytes, inputs: Array) -> Floats:
    """(taps, outputs) from the file's own runtime."""
    runtime = OWN_RUNTIME[format_of(content)]
    try:
        return np.array(list(map(OPENERS[runtime](content, read_listing(content).ends()), inputs)))
    except Exception as error:  # Each runtime has exceptions of its own.
        raise ModelError(f"The {runtime} runtime cannot run the int8 file; try the other format.") from error


def _multiplies_in_int8(conversion: Conversion) -> bool:
    return any(isinstance(node.op, Conv) for node in conversion.part.nodes)


def _explain(graph: Graph, shares: dict[int, float], fidelity: Fidelity) -> str:
    blamed = [
        f"{node.output.name[:80]!r} ({type(node.op).__name__}, {share:.0%} of the error)"
        for node, share in ((graph.nodes[at], share) for at, share in shares.items())
    ]
    return (
        f"In int8 it keeps under {LEAST_ACCURACY_KEPT:.0%} of float accuracy: {fidelity.figures()}. "
        f"The layers most at fault are {', '.join(blamed)}. "
        f"Calibrate on more {fidelity.examples}, scaled as in training, or run the float model."
    )
