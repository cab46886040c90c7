"""A job's map as a PNG."""

import io
import math
import textwrap

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Patch

from tapedge.errors import DataError
from tapedge.report.content import Report
from tapedge.report.drawing import COLOURS, MEANINGS, PALETTE, largest, mark, shrink, summary
from tapedge.report.survey import Chart

_MOST_CELLS = 800  # along a side, so that each has a pixel


@rc_context({"text.parse_math": False, "font.size": 9})
def as_png(report: Report) -> bytes:
    job = report.survey.job
    if report.chart is None:
        raise DataError(f"Job {job.id} has no grid or positions, so no map; write .html, .csv or .json.")
    charts = {"": report.chart}
    if report.second and (again := report.second.survey.chart()):
        charts = {"As inspected": report.chart, f"Judged again with {report.second.model}": again}

    figure = Figure((7 * len(charts), 7.8), dpi=160, layout="constrained")
    figure.suptitle(f"{'SIMULATED: ' * job.simulated}{report.name}", fontsize=13, fontweight="bold")
    for axes, (title, chart) in zip(
        figure.subplots(1, len(charts), squeeze=False)[0], charts.items(), strict=True
    ):
        _draw(axes, chart, report)
        axes.set_title(f"{title}\n{textwrap.fill(summary(chart), 80)}".strip(), fontsize=9)
    key = [Patch(facecolor=COLOURS[state], edgecolor="#555", label=text) for state, text in MEANINGS.items()]
    figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", metadata={"Software": "tapedge"})
    return content.getvalue()


def _draw(axes: Axes, chart: Chart, report: Report) -> None:
    area, step = chart.lattice, math.ceil(max(chart.states.shape) / _MOST_CELLS)
    right, bottom = area.corner(area.columns, area.rows)
    extent = (area.left_mm, right + area.trim_x_mm, bottom + area.trim_y_mm, area.top_mm)
    axes.imshow(PALETTE[shrink(chart.states, step)], extent=extent, interpolation="nearest")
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
