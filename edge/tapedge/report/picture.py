"""A job's map as a PNG."""

import io
import math
import textwrap

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch

from tapedge.arrays import Array
from tapedge.errors import DataError
from tapedge.report.content import Report
from tapedge.report.drawing import (
    COLOURS,
    HEAT,
    HEAT_MEANS,
    MEANINGS,
    PALETTE,
    heat_colours,
    heat_range,
    largest,
    mark,
    shrink,
    summary,
)
from tapedge.report.survey import Chart

_MOST_CELLS = 800  # along a side, so that each has a pixel
_ABOVE_NUMBERS = 18  # points from a map to its title


@rc_context({"text.parse_math": False, "font.size": 9})
def as_png(report: Report) -> bytes:
    job = report.survey.job
    if report.chart is None:
        raise DataError(f"Job {job.id} has no grid or positions, so no map; write .html, .csv or .json.")
    charts = {"": report.chart}
    if report.second and (again := report.second.survey.chart()):
        charts = {"As inspected": report.chart, f"Judged again with {report.second.model}": again}

    count = len(charts) + report.chart.has_scores
    footer = "\n".join(textwrap.fill(each, 115 * count) for each in report.caveats)
    figure = Figure((7 * count, 8 + 0.14 * footer.count("\n")), dpi=160, layout="constrained")
    heading = f"{'SIMULATED: ' * job.simulated}{report.name}\n{report.result[1]}"
    figure.suptitle(heading, fontsize=13, fontweight="bold")
    figure.supxlabel(footer, fontsize=8)
    panels = figure.subplots(1, count, squeeze=False)[0]
    key = [Patch(facecolor=COLOURS[state], edgecolor="#555", label=text) for state, text in MEANINGS.items()]
    for axes, (title, chart) in zip(panels, charts.items(), strict=False):
        _draw(axes, chart, report, PALETTE[shrink(chart.states, _step(chart))])
        axes.set_title(
            f"{title}\n{textwrap.fill(summary(chart), 80)}".strip(), fontsize=9, pad=_ABOVE_NUMBERS
        )
    panels[0].legend(
        handles=key, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.5, ncols=3, frameon=False
    )
    if report.chart.has_scores:
        _draw_scores(figure, panels[-1], report.chart, report)
    content = io.BytesIO()
    figure.savefig(content, format="png", metadata={"Software": "tapedge"})
    return content.getvalue()


def _step(chart: Chart) -> int:
    return math.ceil(max(chart.lattice.rows, chart.lattice.columns) / _MOST_CELLS)


def _draw_scores(figure: Figure, axes: Axes, chart: Chart, report: Report) -> None:
    _draw(axes, chart, report, heat_colours(chart, _step(chart)))
    colours = LinearSegmentedColormap.from_list("score", HEAT)
    figure.colorbar(ScalarMappable(TwoSlopeNorm(0, *heat_range(chart.scores)), colours), ax=axes, shrink=0.6)
    axes.set_title(textwrap.fill(HEAT_MEANS, 60), fontsize=9, pad=_ABOVE_NUMBERS)


def _draw(axes: Axes, chart: Chart, report: Report, pixels: Array) -> None:
    area = chart.lattice
    right, bottom = area.corner(area.columns, area.rows)
    extent = (area.left_mm, right + area.trim_x_mm, bottom + area.trim_y_mm, area.top_mm)
    axes.imshow(pixels, extent=extent, interpolation="nearest")
    axes.set(xlabel="x, mm", ylabel="y, mm", xlim=(area.left_mm, right), ylim=(bottom, area.top_mm))
    for known in report.outlines:
        width, height = known.width_mm - 2 * known.corner_mm, known.height_mm - 2 * known.corner_mm
        corner = (known.x_mm - width / 2, known.y_mm - height / 2)
        axes.add_patch(FancyBboxPatch(corner, width, height, f"round,pad={known.corner_mm}", fill=False))
    for each in largest(chart):
        axes.annotate(
            mark(each),
            (each.x_mm, each.y_mm - each.height_mm / 2),
            (0, 4),
            textcoords="offset points",
            ha="center",
            bbox={"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0},
        )
