"""The picture of a training run: its curves and its held-out confusion matrix."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tapedge.arrays import Array
from tapedge.files import write_atomically

MAX_NUMBERED_CLASSES = 16


def draw_training(
    path: Path, classes: Sequence[str], labels: Array, scores: Array, histories: Sequence[Array]
) -> None:
    """scores: (taps, classes), NaN where not held out. histories: one a fold; a KELM has none."""
    panels = 3 if histories else 1
    figure = Figure((4.8 * panels, 4.4), layout="constrained")
    if histories:
        _curves(figure.add_subplot(1, 3, 1), figure.add_subplot(1, 3, 2), histories)
    held = np.isfinite(scores).all(axis=1)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (labels[held], scores[held].argmax(axis=1)), 1)
    _confusion(figure.add_subplot(1, panels, panels), classes, counts)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    write_atomically(path, content.getvalue())


def _curves(losses: Axes, accuracies: Axes, histories: Sequence[Array]) -> None:
    for fold, history in enumerate(histories, 1):
        steps, span = np.arange(1, len(history) + 1), len(history) // 40 + 1
        losses.plot(steps[span - 1 :], np.convolve(history[:, 0], np.ones(span) / span, "valid"))
        seen = np.isfinite(history[:, 1])
        accuracies.plot(steps[seen], 100 * history[seen, 1], ".-", label=f"fold {fold}")
    losses.set(title="Training loss", xlabel="step", ylim=(0, None))
    accuracies.set(title="Accuracy on a sample of held-out taps", xlabel="step", ylabel="%", ylim=(0, 102))
    accuracies.legend(handles=accuracies.lines[:10])


def _confusion(axes: Axes, classes: Sequence[str], counts: Array) -> None:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(
        title=f"Held-out taps: {counts.trace() / counts.sum():.1%} right", xlabel="top class", ylabel="label"
    )
    if len(classes) <= MAX_NUMBERED_CLASSES:
        names = [name[:24] for name in classes]
        axes.set_xticks(range(len(names)), names, parse_math=False, rotation=35, ha="right")
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
