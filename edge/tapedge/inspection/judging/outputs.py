"""All that is heard of a tap, by one compiled call: a model's scores, the measures and a card's probes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any, TypeVar, cast

import numpy as np

from tapedge.arrays import Array, Floats
from tapedge.card.form import Card, Probe
from tapedge.engine.native import load_program
from tapedge.errors import ModelError, UnsupportedError
from tapedge.graph.builder import Expression, build, column
from tapedge.graph.form import Graph
from tapedge.inspection.judging.checks import RECORDING, STRIKE
from tapedge.taps.measures import SCALARS, facts, measures
from tapedge.taps.tap import Framing, Tap, scale_windows

Values = TypeVar("Values", Expression, Array)
Scorer = Callable[[Floats], Array]
"""A model's scores for one window, scaled as its card says."""
Listener = Callable[[Tap], tuple[list[float], dict[str, float]]]
"""A tap's scores, and its other outputs by name."""


@dataclass(frozen=True)
class Compilable:
    """A model that is compiled together with the checks. `key` stands for it in the cache.

    `scores` takes the scaled window, and the measures and probes by name.
    """

    key: bytes
    scores: Callable[[Expression, Mapping[str, Expression]], Expression]


def probed(probe: Probe, features: Mapping[str, Values]) -> Values:
    """The probe's output. Features are columns of a graph, or arrays of (features, examples)."""
    if probe.features not in features or features[probe.features].shape[0] != len(probe.mean):
        raise ModelError(
            f"The card weighs {len(probe.mean)} features of {probe.features!r}, which do not exist."
        )
    centred: Any = features[probe.features] - probe.mean[:, None]
    weighted = centred * probe.weights[:, None] if probe.weights.ndim == 1 else probe.weights.T @ centred
    if probe.pooling == "largest":
        pooled: Values = weighted.max(0)
        return pooled
    kept = weighted.clip(0) if probe.pooling == "excess" else weighted
    squares = (kept * kept).sum(0)
    return cast(Values, squares.sqrt() if isinstance(squares, Expression) else np.sqrt(squares))


def listener_for(card: Card, model: Compilable | Scorer) -> Listener:
    """A `Scorer` runs by itself, before the compiled checks."""
    if card.measures == 1:
        return _first_listener(card, model)
    names = (*SCALARS, *card.probes)

    def graph() -> Graph:
        window = Expression.input(1, card.framing.length)
        heard = measures(window, card.framing)
        heard |= {name: probed(probe, heard) for name, probe in card.probes.items()}
        scores = [model.scores(_scaled(window, card), heard)] if isinstance(model, Compilable) else []
        return build(column([*(heard[name] for name in names), *scores]))

    shaping = card.model_dump_json(include={"framing", "scaling", "level", "probes"}).encode()
    key, count = sha256(shaping + getattr(model, "key", b"")).digest(), len(names)
    scorer = None if isinstance(model, Compilable) else model
    run = load_program(key, graph).run if scorer is None and card.kind == "taps" else _runner(key, graph)

    def listen(tap: Tap) -> tuple[list[float], dict[str, float]]:
        values = run(tap.window).tolist()
        outputs = dict(zip(names, values, strict=False))
        outputs.update(facts(tap, values[0]))
        return values[count:] if scorer is None else _scores(scorer, tap, card), outputs

    return listen


def measured(windows: Array, framing: Framing) -> dict[str, Array]:
    """Every measure of windows (n, length), each as (values, n)."""
    run, places = _measuring(framing)
    values = np.array([run(window) for window in windows])
    return {name: values[:, place].T for name, place in places.items()}


def tap_fault(tap: Tap, framing: Framing) -> str | None:
    """Why a tap must be repeated, where there is no model to set the limits."""
    heard = measured(tap.window[None], framing)
    outputs = {name: heard[name].item() for name in SCALARS} | facts(tap, heard["power"].item())
    failed = (check for check in RECORDING + STRIKE if not check.low <= outputs[check.output] <= check.high)
    return next((check.reason for check in failed), None)


@lru_cache(8)
def _measuring(framing: Framing) -> tuple[Callable[[Floats], Array], Mapping[str, slice]]:
    graph = build(measures(Expression.input(1, framing.length), framing))
    return _runner(f"measures of {framing}".encode(), lambda: graph), graph.places


def _runner(key: bytes, graph: Callable[[], Graph]) -> Callable[[Floats], Array]:
    """Compiled; but no stock runtime can stand in for the checks, so on other CPUs they are interpreted."""
    try:
        return load_program(key, graph).run
    except UnsupportedError:
        from tapedge.graph import interpreter

        built = graph()
        return lambda window: np.asarray(interpreter.run(built, window[None])[0])


def _scaled(window: Expression, card: Card) -> Expression:
    """`scale_windows`, in a graph."""
    if card.scaling == "none":
        return window if card.level == 1 else window * card.level
    size = abs(window).max() if card.scaling == "peak" else (window - window.mean()).square().mean().sqrt()
    return window * (card.level / size.clip(1e-12))


def _scores(scorer: Scorer, tap: Tap, card: Card) -> list[float]:
    with np.errstate(all="ignore"):  # The checks catch a window that is not finite.
        scores: list[float] = scorer(scale_windows(tap.window, card.scaling, card.level)).tolist()
    return scores


def _first_listener(card: Card, model: Compilable | Scorer) -> Listener:
    """For a card of release 0.1.0, whose checks were fitted to measures that no graph can express."""
    from tapedge.migrations.measures import first_measures

    if isinstance(model, Compilable) and card.kind != "reference":
        compilable = model
        window = Expression.input(1, card.framing.length)
        model = load_program(model.key + b"alone", lambda: build(compilable.scores(window, {}))).run

    def listen(tap: Tap) -> tuple[list[float], dict[str, float]]:
        outputs, features = first_measures(
            tap, card.framing, {each.features for each in card.probes.values()}
        )
        outputs |= {name: float(probed(probe, features)[0]) for name, probe in card.probes.items()}
        if isinstance(model, Compilable):
            return [outputs["spectrum"] + outputs["dullness"]], outputs
        return _scores(model, tap, card), outputs

    return listen
