"""Cards and references of version 1, as version 2.

Their limits, gates and guards become checks and probes over the measures that they were fitted to, so no
example gets a greener verdict than it did. They counted taps and not flaws, so their green is `match`.
"""

from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tapedge.arrays import Array
from tapedge.card.stored import Matrix

Json = dict[str, Any]

NEVER = 1e29
RED_SLACK_DB = 3.0
NOTE = (
    "Made by release 0.1.0, which did not count flaws: its green is match, and its rates may flatter. "
    "Make it again, or calibrate it on held-out data, for a pass."
)
_SECOND_HIT = "a second hit or another sound inside the window"
_LIMITS = (
    ("level_db", "low", "quietest_db", "too quiet"),
    ("clipping", "high", "clipping", "clipped"),
    ("level_db", "high", "loudest_db", "too loud"),
    ("dropout_ms", "high", "dropout_ms", "lost samples"),
    ("missing", "high", "missing", "the sound is cut off inside the window"),
    ("noise_db", "high", "noise_db", "too much noise"),
    ("boom_db", "high", "boom_db", "it booms or rumbles more than sound taps do"),
    ("click_db", "high", "click_db", "a click or lost samples"),
)
_REPLACED = ("head", "gate", "class_gates", "limits", "sound_limits", "guards")


def upgraded(content: Json) -> Json:
    """The JSON of a card or of a reference. Raises `ValueError` if it is damaged."""
    try:
        return _reference(content) if "card" in content else _card(content)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a part of version 1 is missing or of the wrong kind ({error})") from error


def _reference(old: Json) -> Json:
    card, (spectrum, decay) = _card(old["card"]), old["views"]
    card["probes"] |= {
        "spectrum": {"features": "spectrum", "mean": spectrum["mean"], "weights": spectrum["whitening"]},
        "dullness": {
            "features": "decay",
            "mean": decay["mean"],
            "weights": -np.diagonal(_array(decay["whitening"])),
            "pooling": "excess",
        },
    }
    order = _array(old["good"]).argsort()
    return {
        "name": old["name"],
        "card": card,
        "windows": _array(old["windows"])[order],
        "noise": [0.0] * len(order),
        "specimens": [""] * len(order),
        "spots": [str(old["folds"][tap]) for tap in order],
    }


def _card(old: Json) -> Json:
    new = {name: value for name, value in old.items() if name not in _REPLACED} | {"version": 2}
    features = old["head"]["features"] if old["head"] else old["recipe"].get("features", "network")
    if features != "network":  # Such a KELM heard the window as it was recorded.
        new |= {"scaling": "none", "level": 1.0}
    if not (thresholds := old["thresholds"]):
        return new
    if old["kind"] != "reference" and not old["gate"]:  # With no gate, it called everything unsure.
        return new | {"thresholds": None}
    probes, checks = _distances(old)
    if old["kind"] != "images":
        _add_tap_checks(old, probes, checks)
        checks.sort(key=lambda check: check.get("effect") == "unsure")
    green = thresholds["pass_margin"] if thresholds["usable"] else NEVER
    return new | {
        "measures": 1,
        "probes": probes,
        "checks": checks,
        "thresholds": {
            "temperature": thresholds["temperature"],
            "green": [green],
            "red": thresholds["defect_margin"],
        },
        "notes": [*old["notes"], *[NOTE] * bool(old["sound"])],
    }


def _distances(old: Json) -> tuple[Json, list[Json]]:
    examples = "images" if old["kind"] == "images" else "taps"
    gates = [(None, old["gate"])] * (old["kind"] != "reference") + list(old["class_gates"].items())
    probes, checks = Json(), []
    for label, gate in gates:
        name, kind = ("distance", "") if label is None else (f"distance from {label}", f"{label} ")
        probes[name] = {"features": "descriptor", "mean": gate["mean"], "weights": gate["whitening"]}
        reason = f"unlike the {kind}{examples} that the model knows"
        checks.append({"output": name, "high": 1, "effect": "unsure", "reason": reason, "label": label})
    return probes, checks


def _add_tap_checks(old: Json, probes: Json, checks: list[Json]) -> None:
    no_green = {"effect": "unsure", "green_only": True}
    checks += [
        {"output": "limits", "high": RED_SLACK_DB, "reason": _SECOND_HIT},
        {"output": "limits", "high": 0, "reason": _SECOND_HIT, "green_only": True},
        {"output": "sound_limits", "high": 0, "reason": _SECOND_HIT} | no_green,
    ]
    for name, effect in (("limits", {}), ("sound_limits", no_green)):
        ceiling = _array(old[name]["bursts_db"])
        probes[name] = _largest("bursts", ceiling, np.ones_like(ceiling))
        checks += [
            {"output": output, side: old[name][limit], "reason": reason} | effect
            for output, side, limit, reason in _LIMITS
            if limit != "boom_db" or limit in old[name]  # The bundled model has no such limit.
        ]
    for guard in old["guards"]:
        name, weights = f"veto of {guard['against']}", _array(guard["weights"])
        probes[name] = _largest("evidence", np.zeros_like(weights), -weights.reshape(-1, 1))
        checks.append(
            {"output": name, "high": -guard["least"], "reason": f"it could be {guard['against']}"} | no_green
        )


def _largest(features: str, mean: Array, weights: Array) -> Json:
    return {"features": features, "mean": mean, "weights": weights, "pooling": "largest"}


def _array(stored: object) -> Array:
    array: Array = TypeAdapter(Matrix).validate_python(stored)
    return array
