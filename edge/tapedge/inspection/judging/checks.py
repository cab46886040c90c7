"""The checks that need no fitting, and the wording of each measure's check."""

import math
from typing import Any

from tapedge.card.form import Card, Check
from tapedge.taps.measures import MISSING_FLOOR

UNFAMILIAR = "distance"
"""The output that says how far an example lies from all that the model knows."""


def distance_from(label: str) -> str:
    """The output that says how far an example lies from the class `label`."""
    return f"{UNFAMILIAR} from {label}"


def _share(share: float) -> float:
    return 10 * math.log10(share)


RECORDING = (
    Check(output="power", high=1e14, reason="samples that are not finite"),
    Check(output="power", low=1e-16, reason="silence"),
    Check(output="lost", high=0, reason="lost samples"),
)
"""Nothing else that is measured of a tap means anything unless it passes these."""

STRIKE = (
    Check(output="level", low=-90, reason="too quiet"),
    Check(output="clipping", high=_share(0.3), reason="clipped"),
    Check(output="level", high=20, reason="too loud"),
    Check(
        output="missing", high=_share(0.5 + MISSING_FLOOR), reason="the sound is cut off inside the window"
    ),
    Check(output="dropout", high=30, reason="lost samples, or the sound is cut off"),
    Check(output="noise", high=-10, reason="too much noise"),
    Check(output="second hit", high=6, reason="a second hit or another sound inside the window"),
    Check(output="click", high=40, reason="a click or lost samples"),
)
"""What no tap of any material should show. They serve where there is no model; a card fits its own."""


IMAGE_FACTS = ("blank", "coloured", "other scale")
"""An image's outputs beside its probes. Each is 0 when all is well."""


def checks_of(card: Card) -> tuple[Check, ...]:
    """Every check of an example, in order."""
    first: list[Check] = []
    if card.kind == "images":
        first.append(_unsure("blank", "the image is blank"))
        last = [
            _unsure("coloured", "it has colours, and the model knows only grey images", green_only=True),
            _unsure("other scale", "like a defect at another scale", green_only=True),
        ]
    else:
        first += RECORDING if card.thresholds else RECORDING + STRIKE
        last = []
        if card.simulated:
            first.append(_unsure("real", "it knows only simulated taps, and this one is real"))
    return (*first, *card.checks, *last)


def _unsure(output: str, reason: str, **more: Any) -> Check:
    """The check of an output that is 0 when all is well."""
    return Check(output=output, high=0, effect="unsure", reason=reason, **more)
