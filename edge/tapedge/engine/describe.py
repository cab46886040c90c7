"""What `tapedge info` says of a model file."""

from pathlib import Path

from tapedge.card.file import read_card
from tapedge.engine.model import Model, load_model
from tapedge.graph.form import Conv
from tapedge.graph.modelfile import find_model, format_of, read_model_bytes
from tapedge.graph.read import read_graph


def describe(path: Path, backend: str) -> list[tuple[str, str]]:
    """(name, text) lines for people."""
    path = find_model(path)
    content = read_model_bytes(path)
    card = read_card(path)
    lines = [("File", f"{path} ({format_of(content)}, {len(content) / 1000:,.0f} kB)")]
    lines += _network(load_model(path, backend))
    return lines + (
        card.describe() if card else [("Card", "none, so it never passes a tap; run tapedge calibrate")]
    )


def _network(model: Model) -> list[tuple[str, str]]:
    one, many = ("probability", "probabilities") if model.ends_in_softmax else ("score", "scores")
    lines = [
        ("Back end", f"{model.backend}: {model.reason}"),
        ("Input", f"{model.input_size:,} values"),
        ("Output", f"{model.output_size:,} {one if model.output_size == 1 else many}"),
    ]
    if model.backend == "native":
        convs = [(x.op, x.output) for x in read_graph(model.content).nodes if isinstance(x.op, Conv)]
        types = " and ".join(sorted({"int8" if output.quant else "float32" for _, output in convs}))
        weights = sum(op.weights.size for op, _ in convs)
        work = sum(op.weights.size * output.length for op, output in convs)
        lines.append(
            ("Layers", f"{len(convs)} {types} layers, {weights:,} weights, {work:,} multiplies a run")
        )
    return lines
