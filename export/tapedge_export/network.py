"""From a float graph to a checked int8 file."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.engine.model import OWN_RUNTIME
from tapedge.engine.native import compile_graph
from tapedge.engine.stock import OPENERS
from tapedge.errors import ModelError, SettingsError
from tapedge.files import write_output
from tapedge.graph import interpreter
from tapedge.graph.card import Card
from tapedge.graph.card_file import with_card
from tapedge.graph.form import Graph
from tapedge.graph.head import gives_probabilities
from tapedge.graph.modelfile import format_of
from tapedge.graph.read import read_listing
from tapedge_calibration.quantise.conversion import Conversion
from tapedge_calibration.quantise.faults import error_shares
from tapedge_calibration.quantise.sample import in_batches
from tapedge_export.carry import carried_over, check_carries_over
from tapedge_export.fidelity import LEAST_ACCURACY_KEPT, Fidelity, compare
from tapedge_export.onnx import to_onnx
from tapedge_export.tflite import to_tflite

WRITERS = {".tflite": to_tflite, ".onnx": to_onnx}
TRIMS = (0.0, 0.01, 0.05)
"""Each attempt lets this share of the loudest taps saturate, which leaves finer steps for the others."""
COMPILED_FROM = 500
"""Taps from which compiling the float graph saves time."""
BLAMED_TAPS = 8


def writer_for(out: Path) -> Callable[[Graph], bytes]:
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
    card: Card | Callable[[Floats], Card | None] | None = None,
) -> Fidelity:
    """Quantises a float graph, runs the result in its format's stock runtime, and writes it if it is true.

    calibration, held_out: (taps, input values). The check is on `held_out`, or else on `calibration`.
    labels: the class number of each checked tap, or -1.
    card: the float model's, to carry over, or a function that fits one to the file's outputs on those taps.
    """
    write = writer_for(out)
    if isinstance(card, Card):
        check_carries_over(card)
    checked, exact = calibration if held_out is None else held_out, None
    for trimmed in TRIMS:
        conversion = Conversion(graph, calibration, trimmed)
        content = write(conversion.graph)
        exact = float_outputs(conversion.source, checked) if exact is None else exact
        found = stock_outputs(content, checked)
        fidelity = compare(
            exact, found, labels, gives_probabilities(graph), len(content), held_out is not None
        )
        if fidelity.acceptable:
            break
        if not trimmed:
            changed = exact.argmax(1) != found.argmax(1)
            worst = np.lexsort((np.abs(found - exact).max(1), changed))[-BLAMED_TAPS:]
            refusal = conversion, checked[worst], fidelity
    else:
        raise ModelError(f"{out} was not written. {_explain(*refusal)}")
    card = card(found) if callable(card) else card and carried_over(card, exact, found)
    content = with_card(content, card) if card else content
    write_output(out, content)
    return replace(fidelity, size_bytes=len(content))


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


def _explain(conversion: Conversion, inputs: Array, fidelity: Fidelity) -> str:
    shares = list(error_shares(conversion, inputs).items())
    blamed = [
        f"{node.output.name[:80]!r} ({type(node.op).__name__}, {share:.0%} of the error)"
        for node, share in shares[:3]
        if share >= shares[0][1] / 4
    ]
    return (
        f"In int8 it keeps under {LEAST_ACCURACY_KEPT:.0%} of float accuracy: {fidelity.figures()}. "
        f"The layers most at fault are {', '.join(blamed)}. "
        "Calibrate on more taps, scaled as in training, or run the float model."
    )
