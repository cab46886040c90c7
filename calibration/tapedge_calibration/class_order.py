"""Which output of a model that was trained elsewhere is which class."""

import numpy as np

from tapedge.arrays import Array
from tapedge.card.form import Card
from tapedge.errors import SettingsError
from tapedge.inspection.judging.verdict import logits_of
from tapedge.taps.spreadsheet import folded
from tapedge.taps.tapset import MAX_NAME, classes_of, targets_of

CLEAR_ORDER = 0.75
"""The balanced accuracy at which examples show which output is which class."""
INPUT_OPTIONS = {"taps": "--rate and --scaling", "images": "--level, --mean and --std"}


def name_outputs(draft: Card, scores: Array, labels: Array, listed: str | None, stated: bool) -> Card:
    """Settles the classes and their order: as `listed`, else the draft's if `stated`, else the examples'.

    A stated order that the examples contradict is refused.
    """
    given = tuple(" ".join(name.split()) for name in listed.split(",")) if listed else ()
    readable = all(name.isprintable() and 0 < len(name) <= MAX_NAME for name in given)
    if not readable or len(set(map(folded, given))) < len(given):
        raise SettingsError(f"--labels takes distinct names with commas between, not {listed!r}.")
    classes = given or (draft.classes if stated else classes_of(labels.tolist()))
    if len(classes) != (outputs := max(scores.shape[1], 2)):
        raise SettingsError(
            f"The model tells {outputs} classes apart, but {'--labels' if given else 'the data'} names "
            f"{len(classes)} ({', '.join(classes)}). List one for each output, in order, with --labels."
        )
    draft = draft.changed(classes=classes, sound=tuple(name for name in draft.sound if name in classes))
    if not stated and are_probabilities(scores):
        draft = draft.changed(outputs="probabilities")

    as_stated, best, numbers = best_order(logits_of(draft, scores), targets_of(labels, classes))
    order = tuple(classes[number] for number in numbers)
    if stated or given:
        if best >= CLEAR_ORDER and best > as_stated + 0.2:
            raise SettingsError(
                f"The labels seem to be in the wrong order: as {','.join(classes)} the model gets "
                f"{as_stated:.0%} right, and with --labels {','.join(order)} it gets {best:.0%}."
            )
        return draft
    if best < CLEAR_ORDER:
        raise SettingsError(
            f"The model gets at most {best:.0%} of these {draft.examples} right, too few to show which "
            f"output is which class. List the classes in order with --labels, "
            f"and check {INPUT_OPTIONS[draft.kind]}."
        )
    note = f"The classes' order was found from the {draft.examples}."
    return draft.changed(classes=order, notes=(*draft.notes, note))


def best_order(logits: Array, truth: Array) -> tuple[float, float, Array]:
    """The balanced accuracy with the classes as numbered, that in their best order, and that order."""
    from scipy.optimize import linear_sum_assignment

    count = max(logits.shape[1], truth.max() + 1)
    recalls = np.zeros((count, count))
    np.add.at(recalls, (logits.argmax(1), truth), 1 / (np.bincount(truth)[truth] * len(np.unique(truth))))
    outputs, order = linear_sum_assignment(recalls + 1e-9 * np.eye(count), maximize=True)
    return float(recalls.trace()), float(recalls[outputs, order].sum()), order


def are_probabilities(scores: Array) -> bool:
    """Where the graph does not show it: a sigmoid, or a softmax of several operators."""
    within = (scores >= -1e-3).all() and (scores <= 1.001).all()
    return bool(within and (scores.shape[1] == 1 or np.allclose(scores.sum(1), 1, atol=0.05)))
