"""Tries to get a green light from bad taps, then mixes in real noise. Prints Markdown tables."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

from tapedge.arrays import Array
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.inspection.judging.reference import Reference
from tapedge.inspection.judging.tally import Tally
from tapedge.inspection.judging.verdict import GREEN, MISSED
from tapedge.taps.audio import read_blocks
from tapedge.taps.dataset import load_taps
from tapedge.taps.detector import find_taps
from tapedge.taps.table import read_table
from tapedge.taps.tapset import TapSet
from tapedge_bench.verdicts import bad_taps
from tapedge_calibration.calibrate import Options, calibrate_file
from tapedge_calibration.reference import fit_reference

SNRS_DB = (30, 25, 20, 15, 10, 5, 0)
REFERENCE_TAPS = 20


def greens(judge: Judge, windows: Array) -> int:
    """Each is given as a file of one window, so no help comes from the detector or from a background."""
    taps = (tap for window in windows.astype(np.float32) for tap in find_taps([window], judge.framing))
    return sum(judge.judge(tap).verdict in GREEN for tap in taps)


def non_taps(
    sound: Array, noise: list[Array], foreign: Array, rate_hz: int, rng: np.random.Generator
) -> Iterator[tuple[str, Array]]:
    length = sound.shape[1]
    yield (
        "real noise, as loud as a tap",
        bad_taps.as_loud_as(bad_taps.excerpts(noise, 2000, length, rng), sound, rng),
    )
    for name, sounds in bad_taps.synthetic(500, length, rate_hz, rng):
        yield name, bad_taps.as_loud_as(sounds, sound, rng)
    yield "silence and misses", bad_taps.misses(500, length, rng)
    yield "other materials", foreign
    yield "other materials, as loud as a tap", bad_taps.as_loud_as(foreign, sound, rng)


def campaign(
    judges: list[Judge], test: TapSet, noise: list[Array], foreign: Array, rng: np.random.Generator
) -> None:
    is_sound = np.isin(test.labels, judges[0].card.sound)
    rate_hz, windows = test.framing.rate_hz, test.windows
    onsets = np.array([tap.window for recording in noise for tap in find_taps([recording], test.framing)])
    print("| Not a tap of this material | Count | Model passed | Reference passed |\n|---|--:|--:|--:|")
    total = 0
    for name, sounds in [
        ("onsets in real noise", onsets),
        *non_taps(windows[is_sound], noise, foreign, rate_hz, rng),
    ]:
        print(f"| {name} | {len(sounds):,} | {' | '.join(str(greens(judge, sounds)) for judge in judges)} |")
        total += len(sounds)
    print(f"\n| Passed, of {(~is_sound).sum()} defect and {is_sound.sum()} sound taps ", end="")
    print("| Model: defect | Model: sound | Reference: defect | Reference: sound |\n|---|--:|--:|--:|--:|")
    ways = [
        [
            ("as recorded", taps),
            *bad_taps.spoilt(taps, rate_hz, rng),
            *bad_taps.relevelled(taps, rate_hz),
            *bad_taps.in_noise(taps, noise, rng),
            *bad_taps.in_hum(taps, rate_hz, rng),
        ]
        for taps in (windows[~is_sound], windows[is_sound])
    ]
    for (name, defects), (_, sound) in zip(*ways, strict=True):
        counts = [greens(judge, taps) for judge in judges for taps in (defects, sound)]
        print(f"| {name} | {' | '.join(map(str, counts))} |")
    print(f"\n{total + (len(ways[0]) - 1) * len(test):,} bad taps in all.")


def noise_sweep(judges: list[Judge], test: TapSet, noise: list[Array], rng: np.random.Generator) -> None:
    """Each tap is laid in 0.15 s of noise and found by the detector; one that is not found is undecided."""
    framing, truth = test.framing, test.targets(judges[0].card.classes)
    is_sound = np.isin(test.labels, judges[0].card.sound)
    at = framing.samples(0.06)
    beds = bad_taps.excerpts(noise, len(test), at + 2 * framing.length, rng)
    beds *= bad_taps.rms(test.windows) / bad_taps.rms(beds)
    print("\n| SNR | Found | Accuracy | Undecided | Defects passed | Reference: undecided | defects passed |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for snr_db in SNRS_DB:
        mixes = beds * np.float32(10 ** (-snr_db / 20))
        mixes[:, at : at + framing.length] += test.windows
        model, reference = (Tally(judge.card) for judge in judges)
        found = 0
        for mix, label, sound in zip(mixes, truth, is_sound, strict=True):
            tap = min(find_taps([mix], framing), key=lambda tap: abs(tap.onset - at), default=None)
            found += tap is not None
            model.add(label, judges[0].judge(tap) if tap else MISSED)
            reference.add(int(not sound), judges[1].judge(tap) if tap else MISSED)
        ours, theirs = model.rates(), reference.rates()
        print(
            f"| {snr_db} dB | {found / len(test):.1%} | {ours['accuracy'].value:.1%} "
            f"| {ours['undecided_rate'].value:.1%} | {ours['false_pass_rate'].hits} "
            f"| {theirs['undecided_rate'].value:.1%} | {theirs['false_pass_rate'].hits} |"
        )


def references(train: TapSet, test: TapSet, sound: tuple[str, ...]) -> Reference:
    """Reports on one from each run of 20 sound training taps, tested on 20 defects, and gives the first."""
    good, bad = train[np.isin(train.labels, sound)], train[~np.isin(train.labels, sound)]
    is_sound = np.isin(test.labels, sound)
    rows, made = [], []
    for start in range(0, min(len(good), len(bad)) - REFERENCE_TAPS + 1, REFERENCE_TAPS):
        run = slice(start, start + REFERENCE_TAPS)
        untested = fit_reference("bench", good[run])
        made.append(tested := fit_reference("bench", good[run], bad[run]))
        tally, judge = Tally(untested.card), untested.judge()
        for tap, sound_tap in zip(test, is_sound, strict=True):
            tally.add(int(not sound_tap), judge.judge(tap))
        assert untested.card.measured
        rates, judge = tally.rates(), tested.judge()
        passed = np.array([judge.judge(tap).verdict in GREEN for tap in test])
        rows.append([
            tally.auc(), untested.card.measured.false_call_rate, rates["false_call_rate"].value,
            rates["sound_pass_rate"].value, rates["false_pass_rate"].value,
            passed[~is_sound].mean(), passed[is_sound].mean(),
        ])  # fmt: skip
    names = ("AUC", "False calls, as it estimates", "False calls", "Sound matched", "Defects matched")
    names_tested = ("Tested: defects passed", "Tested: sound passed")
    print(f"| {len(rows)} references | First | Mean | Lowest | Highest |\n|---|--:|--:|--:|--:|")
    for name, values in zip(names + names_tested, np.array(rows).T, strict=True):
        print(f"| {name} | {values[0]:.3f} | {values.mean():.3f} | {values.min():.3f} | {values.max():.3f} |")
    print()
    return made[0]


def main(
    model: Annotated[Path, typer.Argument(help="A classifier of taps, with or without a card.")],
    train: Annotated[Path, typer.Argument(help="DATA to calibrate on and to make references from.")],
    test: Annotated[Path, typer.Argument(help="DATA to spoil.")],
    noise: Annotated[Path, typer.Argument(help="A folder of recordings that hold no taps.")],
    foreign: Annotated[list[Path], typer.Argument(help="DATA of other materials.")],
    seed: int = 0,
    sweep: Annotated[bool, typer.Option(help="Also lay each tap in noise.")] = True,
) -> None:
    with TemporaryDirectory() as folder:
        carded = Path(folder, model.name)
        card = calibrate_file(model, train, carded, Options())
        judge = load_judge(carded)
    rng, framing = np.random.default_rng(seed), card.framing
    tested = load_taps(test, framing)
    judges = [judge, references(load_taps(train, framing), tested, card.sound).judge()]
    files = [row.file for row in read_table(noise)]
    recordings = [np.concatenate(list(read_blocks(file, framing.rate_hz))) for file in files]
    campaign(
        judges,
        tested,
        recordings,
        np.concatenate([load_taps(data, framing).windows for data in foreign]),
        rng,
    )
    if sweep:
        noise_sweep(judges, tested, recordings, rng)


if __name__ == "__main__":
    typer.run(main)
