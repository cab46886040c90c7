"""Races the engine against LiteRT and ONNX Runtime on a folder of files named `NETWORK-ANYTHING.SUFFIX`.

python -m tapedge_bench.engine.speed FOLDER [--files] [--avx2] [--plot FILE]
"""

from contextlib import nullcontext
from itertools import groupby
from pathlib import Path

import typer

from tapedge_bench.compare import Contestant, race
from tapedge_bench.engine.avx2 import held_to_avx2


def _fastest(field: list[Contestant], native: bool) -> Contestant:
    return min(
        (each for each in field if (each.backend == "native") == native),
        key=lambda each: each.back_to_back_us,
    )


def _row(name: str, field: list[Contestant]) -> str:
    """Our quickest file against any peer's quickest, which need not be the same one when paced."""
    ours, peer = _fastest(field, native=True), _fastest(field, native=False)
    paced_us = min(each.paced_us for each in field if each.backend != "native")
    return (
        f"| {name} | {ours.back_to_back_us:.1f} | {peer.back_to_back_us:.1f} ({peer.backend}) "
        f"| {peer.back_to_back_us / ours.back_to_back_us:.1f} | {paced_us / ours.paced_us:.1f} |"
    )


def _by_file(field: list[Contestant]) -> dict[str, list[Contestant]]:
    return {file: list(entries) for file, entries in groupby(field, lambda each: each.file)}


def _lead(field: list[Contestant]) -> float:
    return _fastest(field, native=False).back_to_back_us / _fastest(field, native=True).back_to_back_us


def _plot(fields: dict[str, list[Contestant]], path: Path) -> None:
    from matplotlib.figure import Figure

    leads = dict(sorted(((name, _lead(field)) for name, field in fields.items()), key=lambda item: item[1]))
    figure = Figure(figsize=(6.5, 1 + 0.24 * len(leads)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(leads), list(leads.values()), color="#0072b2"), fmt="%.1f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times as fast as the fastest of LiteRT and ONNX Runtime on any file")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main(
    folder: Path,
    seconds: float = 2,
    paced_rounds: int = 9,
    files: bool = False,
    avx2: bool = False,
    plot: Path | None = None,
) -> None:
    """Print a Markdown table with a row a network or, with --files, a row a file.

    With --avx2, every contestant is held to AVX2.
    """
    with held_to_avx2() if avx2 else nullcontext():
        fields = _race_all(folder, seconds, paced_rounds, files)
    if plot:
        _plot(fields, plot)


def _race_all(folder: Path, seconds: float, paced_rounds: int, files: bool) -> dict[str, list[Contestant]]:
    paths = sorted(path for path in folder.glob("*-*") if path.suffix in (".tflite", ".onnx"))
    print("| Network | Native, µs | Fastest peer, µs | Lead | Lead, paced | Least lead on one file |")
    print("|---|---|---|---|---|---|")
    fields = {}
    for name, group in groupby(paths, lambda path: path.name.partition("-")[0]):
        fields[name] = race(list(group), seconds, paced_rounds)
        singly = _by_file(fields[name])
        worst = min(singly, key=lambda file: _lead(singly[file]))
        print(
            _row(name, fields[name]), f"{_lead(singly[worst]):.1f} ({worst.partition('-')[2]}) |", flush=True
        )
        for file, field in singly.items() if files else ():
            print(_row(file, field), "|")
    return fields


if __name__ == "__main__":
    typer.run(main)
