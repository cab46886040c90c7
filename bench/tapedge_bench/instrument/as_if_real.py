"""A simulation's model that takes any tap for one of its own, so that timings cover the way to green."""

from pathlib import Path

from tapedge.card.file import read_card, with_card
from tapedge.graph.modelfile import find_model


def copy_as_if_real(model: Path, folder: Path) -> Path:
    content, copy = find_model(model).read_bytes(), folder / model.name
    card = read_card(content)
    copy.write_bytes(with_card(content, card.model_copy(update={"simulated": False})) if card else content)
    return copy
