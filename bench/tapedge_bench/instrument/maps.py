"""How true simulated maps are: `python -m tapedge_bench.instrument.maps`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tapedge.inspection.controller import SIMULATED_RETAPS
from tapedge.inspection.judging.judge import Judge, load_judge
from tapedge.inspection.judging.verdict import MISSED, Verdict
from tapedge.inspection.log.records import Entry, Grid, Job
from tapedge.inspection.scan import Scan
from tapedge.report.indications import Comparison, compare
from tapedge.report.survey import PASS, Survey
from tapedge.rig.simulator import MATERIALS, PANEL_MM, SOUND, Panel
from tapedge.taps.detector import find_taps
from tapedge.taps.outlines import label_positions

MODEL = Path("densenet_int8.tflite")
FIRST_SEED = 800  # these panels had no part in training the bundled model, or in choosing how to size


def scan_panel(panel: Panel, judge: Judge, grid: Grid) -> list[Entry]:
    """A tap a cell, through the detector and the judge. Retaps are made as on the simulated rig."""
    rng, scan, entries = np.random.default_rng(panel.seed), Scan(grid), []
    while position := scan.position:
        for _ in range(SIMULATED_RETAPS):
            tap = next(find_taps([panel.record(*position, rng)], judge.framing, simulated=True), None)
            if (said := judge.judge(tap) if tap else MISSED).verdict != Verdict.RETAP:
                break
        entry = Entry("simulator", scan.done / 10, said.verdict, said.label, said.confidence, said.reason)
        entry = entry._replace(scores=said.scores, x_mm=position[0], y_mm=position[1], seq=scan.done + 1)
        entry = entry._replace(score=said.score)
        entries.append(entry._replace(spot_verdict=said.verdict, spot_label=said.label))
        scan.advance()
    return entries


def score_map(
    panel: Panel, judge: Judge, entries: Sequence[Entry], grid: Grid
) -> tuple[list[Comparison], Counter[str]]:
    survey = Survey(Job(grid=grid))
    survey.add(entries)
    chart, spots = survey.chart(), survey.spots()
    assert chart
    known = compare(chart.lattice, chart.indications, panel.outlines)
    truth = np.array(label_positions(panel.outlines, spots["x_mm"], spots["y_mm"], SOUND, 0))
    clear = np.array(label_positions(panel.outlines, spots["x_mm"], spots["y_mm"], SOUND, 0.5)) != ""
    passed = spots["state"] == PASS
    counts = Counter({"untapped cells": chart.counts["untapped"]})
    true = {i.number for each in known for i in each.found}
    for each in chart.indications:
        name = "true indications" if each.number in true else "false indications"
        counts.update({name: 1, f"{name}, weak": int(each.weak)})
    for name, cells in (
        ("sound cells", truth == SOUND),
        ("defect cells", truth != SOUND),
        ("defect cells 0.5 mm or more inside", (truth != SOUND) & clear),
    ):
        counts.update({name: int(cells.sum()), f"{name}, passed": int((cells & passed).sum())})
    return known, counts


def _print_truth(known: list[Comparison], counts: Counter[str]) -> None:
    large = [each for each in known if each.outline.size_mm >= 10]
    for name, group in (
        ("Defects of 10 mm or more", large),
        ("Bubbles", [k for k in known if k not in large]),
    ):
        right = sum(each.outline.label in {i.label for i in each.found} for each in group)
        print(
            f"{name}: {sum(bool(each.found) for each in group)} of {len(group)} found, {right} in their class"
        )
    for name, areas in (
        ("Area", [each.area_mm2 for each in large]),
        ("Area of the defect cells", [sum(i.called_mm2 for i in each.found) for each in large]),
    ):
        errors = np.array(areas) / [each.outline.area_mm2 for each in large] - 1
        within = f"{(abs(errors) <= 0.15).sum()} of {len(large)} within 15%"
        spread = f"from {errors.min():+.1%} to {errors.max():+.1%}"
        print(f"{name}: {within}, median error {np.median(abs(errors)):.1%}, {spread}")
    print(*(f"{name}: {count:,}" for name, count in counts.items()), sep="\n")


def main(
    panels: Annotated[int, typer.Option(min=1, help="How many, taking the materials in turn.")] = 12,
    pitch: Annotated[float, typer.Option(min=1, help="In mm.")] = 2,
    model: Path = MODEL,
) -> None:
    """Scan simulated panels, and compare their maps with the defects that they were given."""
    judge, grid = load_judge(model), Grid(PANEL_MM, PANEL_MM, pitch)
    known: list[Comparison] = []
    counts: Counter[str] = Counter()
    for index in range(panels):
        panel = Panel(list(MATERIALS)[index % len(MATERIALS)], FIRST_SEED + index)
        found, tally = score_map(panel, judge, scan_panel(panel, judge, grid), grid)
        known += found
        counts.update(tally)
    print(f"{panels} simulated panels at a pitch of {pitch:g} mm")
    _print_truth(known, counts)


if __name__ == "__main__":
    typer.run(main)
