"""A card in an inspector's words, for `train`, `info` and the report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapedge.card.form import Card, Promise

Line = tuple[str, str]


def describe(card: "Card") -> list[Line]:
    lines = [*_identity(card), *_rates(card), *(_promise(card, card.promise) if card.promise else ())]
    return [line for line in lines if line[1]] + [("Note", note) for note in card.notes]


def counted(count: int, thing: str) -> str:
    """'1 flaw', '2 flaws'."""
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _identity(card: "Card") -> Iterator[Line]:
    yield "Classes", ", ".join(card.classes)
    yield "Sound", ", ".join(card.sound) or "none: it never passes"
    if card.kind != "images":
        framing = card.framing
        window = f"{framing.length} samples at {framing.rate_hz} Hz, from {framing.lead} before the onset"
        scaled = {"none": "times", "peak": "to a peak of", "standard": "to a deviation of"}[card.scaling]
        as_heard = (card.scaling, card.level) == ("none", 1)
        yield "Window", window if as_heard else f"{window}, scaled {scaled} {card.level:g}"
    yield "Origin", card.origin
    yield "Simulated", "trained on simulation: it never passes a real tap" if card.simulated else ""
    yield "Equipment", ", ".join(f"{name} {value}" for name, value in card.equipment if value is not None)


def _rates(card: "Card") -> Iterator[Line]:
    if not (measured := card.measured):
        return
    yield "Measured on", f"{measured.count:,} {card.examples}, {measured.validation}"
    if card.kind != "reference":
        yield "Accuracy", f"{measured.accuracy:.1%} (balanced {measured.balanced_accuracy:.1%})"
    green = "passed" if card.thresholds and card.thresholds.proven else "matched"
    for name, rate, words in (
        (f"Defects {green}", measured.false_pass_rate, ""),
        (f"Sound {green}", measured.sound_pass_rate, ""),
        ("False calls", measured.false_call_rate, f" of sound {card.examples} were red"),
    ):
        if rate is not None and card.sound:
            yield name, f"{rate:.1%}{words}"
    yield "Undecided", f"{measured.undecided_rate:.1%}"


def _promise(card: "Card", promise: "Promise") -> Iterator[Line]:
    flaws, taps = counted(promise.flaws, "flaw"), card.examples
    where = (
        ", specimens not named"
        if promise.specimens is None
        else f" on {counted(promise.specimens, 'specimen')}"
    )
    yield "Tested on", flaws + where
    yield "Covers", f"{', '.join(promise.classes)}; another kind of defect may turn green"
    bound = f"at least {promise.least_detection:.1%} with 95% confidence, counted over {flaws}"
    yield "Detection", f"probability of detection {promise.detection:.1%}; {bound}"
    if promise.lacking:
        yield (
            "Promise",
            f"none yet, so green is match. At miss rate {card.miss_rate:g}, pass needs {promise.lacking}.",
        )
    else:
        yield "Promise", f"on average at most {card.miss_rate * 100:g}% of a new flaw's {taps} pass"
    for point in promise.table:
        sound = "" if point.sound_green is None else f"{point.sound_green:.1%} of sound {taps} and "
        verdict, chosen = (
            "pass" if point.proven else "match",
            " (in use)" * (point.miss_rate == card.miss_rate),
        )
        yield (
            f"Miss rate {point.miss_rate:g}",
            f"{sound}{point.defects_green:.1%} of a flaw's get {verdict}{chosen}",
        )
