"""The picture of a training run: its curves, its held-out confusion matrix and what each miss rate costs."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tapedge.arrays import Array
from tapedge.card.form import Card, HeldOut
from tapedge.files import write_output
from tapedge_calibration.promise import operating_point

MAX_NUMBERED_CLASSES = 16


def draw_training(path: Path, card: Card, labels: Array, scores: Array, histories: Sequence[Array]) -> None:
    """scores: (taps, classes), NaN where not held out. histories: one a fold; a KELM has none."""
    classes, held_out = card.classes, card.held_out if card.promise else None
    panels = 1 + 2 * bool(histories) + bool(held_out)
    figure = Figure((4.8 * panels, 4.4), layout="constrained")
    axes = iter(figure.subplots(1, panels, squeeze=False)[0])
    if histories:
        _curves(next(axes), next(axes), histories)
    held = np.isfinite(scores).all(axis=1)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (labels[held], scores[held].argmax(axis=1)), 1)
    _confusion(next(axes), classes, counts)
    if held_out:
        _trade_off(next(axes), card, held_out)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110, metadata={"Software": "tapedge"})
    write_output(path, content.getvalue())


def _trade_off(axes: Axes, card: Card, held_out: HeldOut) -> None:
    rates = sorted({*np.geomspace(0.01, 0.5, 18).round(3).tolist(), card.miss_rate})
    points = [operating_point(card, held_out, rate) for rate in rates]
    axes.plot(rates, [100 * (each.sound_green or 0) for each in points], "C2", label=f"sound {card.examples}")
    axes.plot(rates, [100 * each.defects_green for each in points], "C3", label=f"a flaw's {card.examples}")
    axes.axvline(card.miss_rate, color="grey", linestyle=":", label="in use")
    if proven := [each.miss_rate for each in points if each.proven]:
        axes.axvspan(proven[0], rates[-1], color="C2", alpha=0.08, label="pass, not match")
    axes.set(title="Green when held out", xlabel="miss rate", ylabel="%", xscale="log", ylim=(0, 102))
    ticks = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5]
    axes.set_xticks(ticks, map(str, ticks))
    axes.legend()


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
