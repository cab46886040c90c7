"""Fitting a card's checks. Every bound comes from held-out examples, under one budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card, Check, Probe
from tapedge.errors import DataError
from tapedge.inspection.judging.checks import IMAGE_FACTS, RECORDING, STRIKE, UNFAMILIAR, distance_from
from tapedge.inspection.judging.outputs import measured
from tapedge.taps.measures import SCALARS, facts
from tapedge.taps.tapset import TapSet
from tapedge_calibration.probes import RESOLUTION_DB, Fitted, ceiling, distance, usual_for
from tapedge_calibration.vetoes import fit_vetoes

BUDGET = 0.04
"""The share of clean, held-out sound examples that all checks together may stop."""
TAIL, SUBTLE_TAIL = 0.99, 0.95
"""Each output is counted in steps from its median to this quantile, so a few odd examples widen no bound.
Vetoes and the click have shorter steps, and so most of the budget: what they stop lies nearest to sound."""
HALFWAY = 0.5
"""Of the way from sound to what a veto stops. If no held-out sound tap gets this far, no green tap may."""
SLACK_DB = 2 * RESOLUTION_DB
"""Is added to the step of a measure in dB, which may hardly vary among the taps of one sitting."""
WEAK_DB = 15.0
"""A tap this far below the usual level is a weak strike. Hardly a defect is as quiet."""
VETO = "veto of "
IMAGE_TOLERANCE = 0.1
"""Of each feature's deviation over all images."""
LEAST_FOR_A_DISTANCE = 2


@dataclass(frozen=True, eq=False)
class Checked:
    """A card with its checks, and every example's outputs as if it were new: (n,) by name."""

    card: Card
    outputs: dict[str, Array]


def tap_checks(card: Card, taps: TapSet, truth: Array, folds: Array) -> Checked:
    """Green takes what sound taps show. Red takes only what any tap shows, since a defect may be odd.

    truth: class numbers.
    """
    heard, sound = heard_in(taps), card.is_sound[truth]
    usual = sound if sound.any() else ~sound
    outputs = {name: values[0] for name, values in heard.items() if len(values) == 1}
    probes = {"bursts": usual_for(partial(ceiling, "bursts"), heard["bursts"], usual, folds)}
    # What may be the part's own sound is unsure: a retap would ask for that spot again and again.
    checks = [
        *(
            x.changed(effect="unsure") if x.output == "level" else x
            for x in STRIKE
            if x.output != "second hit"
        ),
        Check(output="boom", high=0, effect="unsure", reason="it booms or rumbles more than sound taps do"),
    ]
    if card.kind != "reference":  # Its score is such a distance already.
        fit = partial(distance, "shape", RESOLUTION_DB)
        for check, members in _distances(card, truth, card.sound):
            probes[check.output] = usual_for(fit, heard["shape"], members, folds)
            checks.append(check)
    checks.append(Check(output="bursts", high=0, effect="unsure", reason="a second hit, or an odd decay"))
    for name, veto in fit_vetoes(taps, heard["evidence"], sound, folds).items() if sound.any() else ():
        probes[VETO + name] = veto
        checks.append(Check(output=VETO + name, high=0, effect="unsure", reason=f"it could be {name}"))
    outputs |= {name: fitted.held_out for name, fitted in probes.items()}

    bounded = partial(_bounded, card, outputs, set(probes), truth, folds)
    for_green = bounded(checks, usual)
    clear = {name for name in probes if name.startswith(VETO) and outputs[name][usual].max() < HALFWAY}
    for_green = [x.changed(high=min(x.high, HALFWAY)) if x.output in clear else x for x in for_green]
    weak = STRIKE[0].changed(low=float(np.median(outputs["level"][usual])) - WEAK_DB)
    lenient = [weak, *STRIKE[1:], *(check for check in checks if check.output == UNFAMILIAR)]
    for_red = [_widest(check, for_green, lenient) for check in bounded(lenient, np.ones_like(sound))]
    every = [*for_red, *(check.changed(green_only=True) for check in for_green)]
    # A fault of the strike explains an odd sound, so it is named first.
    return _checked(card, probes, sorted(every, key=lambda x: x.effect != "retap"), outputs)


def image_checks(card: Card, descriptors: Array, truth: Array, folds: Array) -> Checked:
    """descriptors: (features, n). An image must be like all that the model knows, and like its top class.

    It meets only one class's check, so each class spends the budget on its own images. With a common
    quantile, the odd specimens of one class would widen the bounds of all the others.
    """
    fit = partial(distance, "descriptor", IMAGE_TOLERANCE * descriptors.std(1))
    wanted = _distances(card, truth, card.classes)
    probes = {check.output: usual_for(fit, descriptors, members, folds) for check, members in wanted}
    outputs = {name: fitted.held_out for name, fitted in probes.items()}
    checks = [
        check.changed(
            high=float(np.quantile(outputs[check.output][own], 1 - BUDGET if check.label else TAIL))
        )
        for check, own in wanted
    ]
    clean = dict.fromkeys(IMAGE_FACTS, np.zeros(len(truth)))
    return _checked(card, probes, checks, outputs | clean)


def heard_in(taps: TapSet) -> dict[str, Array]:
    """Every measure and fact of each tap, as (values, n). Refuses a tap that is silent or not finite."""
    heard = measured(taps.windows, taps.framing)
    power, (finite, audible, _) = heard[SCALARS[0]][0], RECORDING
    if not (usable := (audible.low <= power) & (power <= finite.high)).all():
        raise DataError(f"{taps.sources[usable.argmin()]} holds a tap that is silent or not finite.")
    known = [facts(tap, each) for tap, each in zip(taps, power.tolist(), strict=True)]
    return heard | {name: np.array([[each[name] for each in known]], float) for name in known[0]}


def _distances(card: Card, truth: Array, labels: Sequence[str]) -> list[tuple[Check, Array]]:
    """The check of the distance from all examples, and from each of those classes, with their members."""
    unlike = partial(Check, high=0, effect="unsure")
    found = [
        (unlike(output=UNFAMILIAR, reason=f"unlike the {card.examples} that the model knows"), truth >= 0)
    ]
    for name in labels:
        if (members := truth == card.classes.index(name)).sum() >= LEAST_FOR_A_DISTANCE:
            reason = f"unlike the {name} {card.examples} that the model knows"
            found.append((unlike(output=distance_from(name), reason=reason, label=name), members))
    return found


def _bounded(
    card: Card,
    outputs: Mapping[str, Array],
    learnt: set[str],
    truth: Array,
    folds: Array,
    checks: Sequence[Check],
    members: Array,
) -> list[Check]:
    """The checks, with bounds that together stop `BUDGET` of new examples like the `members`.

    Each output is put on a common scale, which is fitted without the example's fold. One quantile of each
    example's worst output then sets every bound.
    """
    signs = np.array([-1 if _is_floor(check) else 1 for check in checks])
    subtle = [check.output.startswith((VETO, "click")) for check in checks]
    slack = np.where(np.array([check.output in learnt for check in checks]) | subtle, 1e-6, SLACK_DB)
    tails = np.where(subtle, SUBTLE_TAIL, TAIL)
    values = signs[:, None] * np.array([outputs[check.output] for check in checks], float)
    for row, check in zip(values, checks, strict=True):
        if check.label:
            row[truth != card.classes.index(check.label)] = np.nan
    values, folds = values[:, members], folds[members]

    def scale(rows: Array) -> tuple[Array, Array]:
        known = [row[rows & ~np.isnan(row)] for row in values]
        samples = [
            each if len(each) else row[~np.isnan(row)] for each, row in zip(known, values, strict=True)
        ]
        middle, high = np.array(
            [np.quantile(x, [0.5, tail]) for x, tail in zip(samples, tails, strict=True)]
        ).T
        return middle, high - middle + slack

    worst = np.zeros(len(folds))
    for fold in np.unique(folds):
        middle, step = scale(folds != fold)
        worst[folds == fold] = np.nanmax((values[:, folds == fold].T - middle) / step, 1)
    middle, step = scale(folds >= 0)
    bounds = signs * (middle + step * max(np.quantile(worst, 1 - BUDGET), 1))
    return [
        check.changed(**{"low" if _is_floor(check) else "high": float(bound)})
        for check, bound in zip(checks, bounds, strict=True)
    ]


def _is_floor(check: Check) -> bool:
    return abs(check.low) < abs(check.high)


def _widest(check: Check, *others: Sequence[Check]) -> Check:
    """The check, letting through all that any of the others of its kind lets through."""
    alike = [
        check,
        *(x for each in others for x in each if (x.output, x.reason) == (check.output, check.reason)),
    ]
    return check.changed(low=min(x.low for x in alike), high=max(x.high for x in alike))


def _checked(
    card: Card, probes: Mapping[str, Fitted], checks: Sequence[Check], outputs: dict[str, Array]
) -> Checked:
    own: dict[str, Probe] = card.probes if card.kind == "reference" else {}
    kept = own | {name: fitted.probe for name, fitted in probes.items()}
    return Checked(card.changed(measures=2, probes=kept, checks=tuple(checks)), outputs)
