"""Writes a model whose card has a KELM head."""

from pathlib import Path

from tapedge.files import write_atomically
from tapedge.graph.card import Card
from tapedge.graph.card_file import with_card
from tapedge.graph.kelm import Kelm


def write_with_head(card: Card, out: Path, network: bytes | None = None) -> Card:
    """Into a copy of the `network` file; with none, a head on tap features becomes a KELM file of its own.

    Returns the card as it was written.
    """
    assert card.head is not None
    if network is not None:
        write_atomically(out, with_card(network, card))
        return card
    from tapedge_export.kelm import write_kelm  # It imports onnx, which takes seconds on a Pi.

    alone = card.model_copy(update={"head": None, "recipe": {"features": card.head.features}})
    write_kelm(Kelm.of(card.head.matrices), alone, out)
    return alone
