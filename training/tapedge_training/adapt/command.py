"""`tapedge adapt`: from a model, its source taps and a new material's taps to a recalibrated int8 file."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tapedge.arrays import Array
from tapedge.engine.model import load_model
from tapedge.errors import DataError, SettingsError
from tapedge.files import check_output
from tapedge.graph.card import Equipment, Head
from tapedge.taps.dataset import Data, load_taps, recordings_of
from tapedge.taps.equipment import equipment_of
from tapedge.taps.tapset import TapSet
from tapedge_calibration.folds import FOLDS
from tapedge_calibration.tap_kelm import (
    KINDS,
    MAX_TAPS,
    FeatureSet,
    candidate_sets,
    network_set,
    spectral_sets,
)
from tapedge_export.head import write_with_head
from tapedge_export.network import export_network, writer_for
from tapedge_training.adapt.card import can_test, cautious_card, familiar_taps, tested_card
from tapedge_training.adapt.head import (
    Fit,
    fit_source,
    folds_by_spot,
    in_common,
    matching,
    move,
    source_heads,
    transfer_head,
)
from tapedge_training.adapt.start import Start, capped, load_start
from tapedge_training.adapt.weights import Transfer, transfer_network
from tapedge_training.job import AdaptOptions, Outcome, float_path, resumable
from tapedge_training.networks.to_graph import to_graph
from tapedge_training.optimise.progress import showing
from tapedge_training.optimise.trainer import Run, predict
from tapedge_training.train.network import CHECKED_TAPS, write_network
from tapedge_training.validation import plan_validation

LEAST_TAPS = 20
STEPS = 300


def adapt_model(model: Path, source: Data, target: Data, out: Path, options: AdaptOptions) -> Outcome:
    writer_for(out)
    for written in (out, float_path(out)):
        check_output(written, model, float_path(model))
    if options.steps and options.method == "head":
        raise SettingsError("--method head takes no steps; --steps is for --method paper.")
    start = load_start(model, source, options.sound)
    taps = capped(load_taps(target, start.draft.framing))
    taps.targets(start.draft.classes)
    if len(taps) < LEAST_TAPS:
        raise DataError(f"Adapting takes {LEAST_TAPS} target taps or more, but found {len(taps)}.")
    known = (taps.labels != "").sum()
    origin = f"{start.draft.origin}, adapted ({options.method}) to {len(taps):,} taps, {known:,} labelled"
    equipment = equipment_of(target) if isinstance(target, Path) else Equipment()
    start = replace(start, draft=start.draft.model_copy(update={"origin": origin, "equipment": equipment}))
    if options.method == "paper":
        return _adapt_network(start, taps, out, options)
    old, new = in_common(spectral_candidates(source, start.source), spectral_candidates(target, taps, True))
    return _adapt_head(start, old, new, out, options.seed)


def spectral_candidates(data: Data, taps: TapSet, unlabelled: bool = False) -> list[FeatureSet]:
    """`candidate_sets` for the labelled taps of `data`, or with `unlabelled` for all of them."""
    if len(taps) >= MAX_TAPS:  # They may have been `capped`, and then no longer line up with `data`.
        return spectral_sets(taps)
    return candidate_sets(
        [replace(each, label="any") for each in recordings_of(data)] if unlabelled else data, taps
    )


def _inputs(start: Start, target: TapSet) -> Array:
    """For the quantiser: half from each domain."""
    return np.concatenate(
        [start.examples(part).sample(CHECKED_TAPS // 2).inputs() for part in (start.source, target)]
    )


def _adapt_head(start: Start, old: list[FeatureSet], new: list[FeatureSet], out: Path, seed: int) -> Outcome:
    taps, classes = new[0].taps, start.draft.classes
    with TemporaryDirectory() as folder:
        fidelity = export_network(
            to_graph(start.network), path := Path(folder, out.name), _inputs(start, taps)
        )
        model = load_model(path)
        # The head is fitted to the int8 file's own features, which are what it will be given.
        for sets, part in ((old, start.source), (new, taps)):
            sets.insert(0, network_set(part, model.features, start.draft))
    validation, labels = plan_validation(start.source, FOLDS, seed), taps.targets(classes)
    sources = source_heads(old, start.source.targets(classes), validation, start.error)
    head = transfer_head(sources, new, labels, start.draft.sound_numbers)

    draft = start.draft.model_copy(
        update={"head": Head(features=head.features.name, matrices=head.kelm.matrices())}
    )
    source, target = matching(old, head.features), head.features.taps
    tested = head.scores is not None and can_test(draft, target.labelled())
    second = head if tested else move(sources[-1], new[-1], labels, start.draft.sound_numbers)
    familiar = familiar_taps(draft, source.taps, target, head.guesses(), draft.is_sound[second.guesses()])
    if head.scores is not None and tested:
        card = tested_card(draft, head.scores, target.labelled(), familiar)
    else:
        scores = fit_source(source, sources[0].labels, validation.folds).scores
        card = cautious_card(draft, scores, source.taps, familiar)
    write_with_head(card, out, model.content)
    return Outcome(card, [("Fitted to", head.fit), ("Int8", fidelity.summary()), ("Wrote", str(out))])


def _adapt_network(start: Start, taps: TapSet, out: Path, options: AdaptOptions) -> Outcome:
    network, draft, sound = start.network, start.draft, start.draft.sound_numbers
    source, target = start.examples(start.source), start.examples(taps)
    # A spectral head owes nothing to the network; it says how mixed the target is, and confirms green.
    old, new = (spectral_sets(part, KINDS[-1:])[0] for part in (start.source, taps))
    second = move(fit_source(old, source.targets), new, target.targets, sound)
    if not (mixed := second.fit == Fit.MIXED):
        note = (
            "The target is nearly all of one class, so only its labelled taps, if any, changed the network."
        )
        draft = draft.model_copy(update={"notes": (note,)})

    # Thresholds need taps that these steps did not learn: a third of the labelled spots, if that is enough.
    folds = folds_by_spot(target.targets, taps.spots, len(draft.classes))
    held = np.flatnonzero(target.targets >= 0)[folds[0][1]] if folds else np.zeros(0, int)
    tested = can_test(draft, taps[held])
    learnt = target[np.delete(np.arange(len(taps)), held)] if tested else target
    train, test = plan_validation(start.source, 1, options.seed).folds[0]
    with resumable(out) as folder:
        if mixed or not np.isin(learnt.targets, [-1, *sound]).all():
            method = Transfer(options.steps or STEPS, mmd=mixed, pseudo_labels=mixed)
            with showing("Adapting", method.steps) as advance:
                run = Run(options.seed, folder, advance)
                network = transfer_network(network, source[train], learnt, sound, method, run)
        scores = predict(network, target)
        confirmed = draft.is_sound[second.guesses()] | tested
        familiar = familiar_taps(draft, start.source, taps, scores.argmax(axis=1), confirmed)
        if tested:
            card = tested_card(draft, scores[held], taps[held], familiar)
        else:
            card = cautious_card(draft, predict(network, source[test]), start.source[test], familiar)
        return write_network(network, card, _inputs(start, taps), None, out)
