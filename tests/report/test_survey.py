import io
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from rich.console import Console
from scipy import ndimage

from support.jobs import CARD, add_job, add_tap, write_log
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event, Grid, Job, JudgeInfo
from tapedge.inspection.log.review import overrule
from tapedge.inspection.scan import Lattice
from tapedge.report.content import Report
from tapedge.report.drawing import PALETTE, heat_colours, percent, shrink, summary, table_row
from tapedge.report.indications import find_indications
from tapedge.report.survey import DEFECT, MATCH, PASS, SKIPPED, UNSURE, UNTAPPED, Survey
from tapedge.report.terminal import show_maps


@pytest.fixture
def log(tmp_path):
    with Log(tmp_path / "job.db", record=True) as opened:
        yield opened


def test_only_a_pass_is_drawn_as_one(log):
    add_job(log, [".~?#", "rs  "])
    add_tap(log, 1, ".", (25, 15), settles=False)
    chart = Survey.read(log).chart()
    assert chart.states.tolist() == [[PASS, MATCH, UNSURE, DEFECT], [UNTAPPED, SKIPPED, UNTAPPED, UNTAPPED]]
    assert (chart.coverage, chart.defective, chart.undecided) == (0.5, 0.25, 0.25)
    assert chart.lattice.smallest_flaw_mm == 20


def test_a_skip_withdraws_a_pass_but_never_a_defect_and_a_later_tap_undoes_it(log):
    add_job(log, [".#."])
    for x_mm in (5, 15, 25):
        log.add_event(Event("skip", 1, x_mm=x_mm, y_mm=5))
    add_tap(log, 1, ".", (25, 5))
    chart = Survey.read(log).chart()
    assert chart.states.tolist() == [[SKIPPED, DEFECT, PASS]]
    assert "Coverage: 66.7%" in summary(chart) and "Skipped cells: 1." in summary(chart)


def test_the_heat_map_orders_cells_that_are_all_unsure_and_has_no_green(log):
    chart = scored(log, ["aabcde "])
    assert "Undecided, of tapped: 100.0%" in summary(chart)
    np.testing.assert_allclose(chart.scores, [[1, 1, 0, -1, -2, -3, np.nan]], atol=1e-6)
    red, green, blue = heat_colours(chart)[0].T.astype(int)
    assert len(set(red[1:6])) == 5 and red[5] > blue[5] and (red[6], blue[6]) == (255, 255)
    assert (green <= np.maximum(red, blue)).all()


def test_the_heat_map_is_blue_only_where_the_verdict_is_green(log):
    scored(log, [".a.."])
    overrule(log, 1, 3, "defect")
    chart = Survey.read(log).chart()
    for step, expected in ((1, [True, False, False, True]), (2, [False, False])):
        red, _, blue = heat_colours(chart, step)[0].T
        assert (blue > red).tolist() == expected


def test_a_spots_score_is_the_mean_of_its_taps():
    survey = Survey(Job(grid=Grid(1, 1, 1)))
    taps = [("pass", 9.0, None), ("pass", 1.0, None), ("retap", 50.0, None), ("unsure", -2.0, "unsure")]
    survey.add(
        Entry("", 0, verdict, x_mm=0.5, y_mm=0.5, spot_verdict=spot, spot_taps=2, score=score, seq=seq)
        for seq, (verdict, score, spot) in enumerate(taps, 1)
    )
    assert survey.chart().scores.tolist() == [[-0.5]]


def test_indications_have_a_class_a_position_a_size_and_an_area(log):
    add_job(log, [".##..", "..#D.", "....#", "D...."], pitch=2)
    first, second = Survey.read(log).chart().indications
    assert (first.number, first.label, first.x_mm, first.y_mm) == (1, "cavity", 6, 3)
    assert (first.width_mm, first.height_mm, first.area_mm2) == (8, 6, 20)
    assert (second.number, second.label, second.area_mm2) == (2, "disbond", 4)


@given(arrays(bool, (7, 9)))
def test_patches_are_those_that_scipy_finds(mask):
    numbered = np.zeros(mask.shape, int)
    for each in find_indications(
        Lattice(9, 7, 1, 1), mask, ~mask, np.full(mask.shape, np.nan), np.zeros(mask.shape, int), ["flaw"]
    ):
        numbered[tuple(np.array(each.cells).T[::-1])] = each.number
    assert np.array_equal(numbered, ndimage.label(mask, np.ones((3, 3)))[0])


def scored(log, rows):
    """A digit is a defect with those log-odds. A letter is unsure: `a` has -1, `b` 0, and so on."""
    job = log.start_job(Job(grid=Grid(len(rows[0]), len(rows), 1))).id
    judge = log.add_judge(
        JudgeInfo("model.tflite", "model", "ab" * 32, CARD | {"classes": ["cavity", "sound"]})
    )
    with log.transaction():
        for (row, column), mark in np.ndenumerate([list(marks) for marks in rows]):
            verdict = "defect" if mark.isdigit() else "unsure" if mark.isalpha() else "pass"
            sound = 1 / (1 + np.exp({"defect": ord(mark) - 48, "unsure": ord(mark) - 98}.get(verdict, -5)))
            entry = Entry(
                "live", 0, verdict, scores=(1 - sound, sound), spot_verdict=verdict, job=job, judge=judge
            )
            if mark != " ":
                log.add_tap(
                    entry._replace(score=np.log(sound / (1 - sound)), x_mm=column + 0.5, y_mm=row + 0.5)
                )
    return Survey.read(log).chart()


@pytest.mark.parametrize(
    ("row", "area", "called", "width"),
    [
        ("999991..", 25, 30, 6),  # to half-way from the sound cells' -5
        ("444442..", 30, 30, 6),
        ("99999h.h", 30, 25, 6),  # unsure cells that join it and are as strong
        ("99999a99", 25, 25, 5),  # a band that leans to sound parts two indications
        ("9991....", 20, 20, 4),  # too small to have a plateau
    ],
)
def test_a_flaw_is_sized_at_half_amplitude_and_all_its_defect_cells_stay(log, row, area, called, width):
    chart = scored(log, [row] * 5)
    first = chart.indications[0]
    assert (first.area_mm2, first.called_mm2, first.width_mm) == (area, called, width)
    assert first.peak == pytest.approx(1 / (1 + np.exp(-int(row[0]))))
    assert sum(len(each.cells) for each in chart.indications) == 5 * sum(map(str.isdigit, row))
    assert chart.counts["pass"] == 5 * row.count(".")


def test_weak_and_undecided_cells_inside_a_flaw_count_and_passed_ones_do_not(log):
    (only,) = scored(log, ["9999999999", "9a9 9.9199", "9999999999"]).indications
    assert (only.area_mm2, only.called_mm2) == (29, 27)


def test_unsure_cells_that_lean_to_defect_together_are_a_weak_indication_and_a_lone_one_is_none(log):
    chart = scored(log, ["ffg..h.", "fgf....", "fff...."])
    (only,) = chart.indications
    assert (only.area_mm2, only.called_mm2, only.weak, chart.counts["defect"]) == (9, 0, True, 0)
    assert Report(log, Survey.read(log)).result[1].startswith("Possible defects")


def test_an_indication_is_marked_weak_by_its_peak_until_the_inspector_confirms_it(log):
    chart = scored(log, ["13.22.2"])
    assert [each.weak for each in chart.indications] == [False, True, True]
    assert "3 (2 weak*)" in summary(chart) and table_row(chart.indications[1])[0] == "2*"
    overrule(log, 1, 4, "defect")
    assert [each.weak for each in Survey.read(log).chart().indications] == [False, False, True]


def test_a_cell_that_is_99_percent_sure_counts_beside_any_peak():
    odds, defects = np.tile([23.0, 23, 23, 5, 4, -1], (5, 1)), np.tile([True] * 5 + [False], (5, 1))
    (only,) = find_indications(Lattice(6, 5, 1, 1), defects, ~defects, odds, np.zeros((5, 6), int), ["flaw"])
    assert only.area_mm2 == 20


def test_the_inspectors_word_outweighs_the_scores(log):
    assert scored(log, ["99999h1."] * 5).indications[0].area_mm2 == 30
    overrule(log, 1, 7, "defect")
    assert Survey.read(log).chart().indications[0].area_mm2 == 31
    overrule(log, 1, 38, "unsure")
    assert Survey.read(log).chart().indications[0].area_mm2 == 30


def test_narrow_last_cells_count_for_their_own_area(log):
    job = log.start_job(Job(grid=Grid(24, 10, 10))).id
    add_tap(log, job, ".", (5, 5))
    add_tap(log, job, "#", (15, 5))
    assert Survey.read(log).chart().coverage == pytest.approx(20 / 24)
    add_tap(log, job, "#", (22, 5))
    chart = Survey.read(log).chart()
    (only,) = chart.indications
    assert (chart.coverage, chart.defective) == (1, pytest.approx(14 / 24))
    assert (only.x_mm, only.width_mm, only.area_mm2, only.peak) == (17, 14, 140, None)


def test_a_followed_job_shows_overrules_and_later_taps(log):
    add_job(log, ["#.?"])
    survey = Survey.read(log)
    overrule(log, 1, 2, "defect", "disbond")
    overrule(log, 1, 3, "pass")
    add_tap(log, 1, ".", (5, 5))
    add_tap(log, 1, "?", (25, 5))
    survey.update(log)
    chart = survey.chart()
    assert chart.states.tolist() == [[PASS, DEFECT, UNSURE]]
    assert (chart.indications[0].label, chart.cleared.tolist()) == ("disbond", [1])
    assert log.entry(2).spot_verdict == "pass"


def test_positions_from_a_table_show_their_worst_tap(log):
    add_job(log, ["#.", ".."], guided=False)
    add_tap(log, 1, ".", (5, 5))
    assert Survey.read(log).chart().states.tolist() == [[DEFECT, PASS], [PASS, PASS]]


def test_a_shrunken_map_hides_nothing_under_a_pass():
    states = np.full((2, 9), PASS)
    states[1, [0, 2, 4]] = UNTAPPED, MATCH, DEFECT
    assert shrink(states, 2).tolist() == [[UNTAPPED, MATCH, DEFECT, PASS, PASS]]


def test_shares_are_not_rounded_to_none_or_all():
    assert [percent(share) for share in (0, 1e-5, 0.99999, 1)] == [
        "0.0%",
        "under 0.1%",
        "99.9%",
        "100.0%",
    ]


@pytest.mark.parametrize(
    "vision",
    [  # Machado, Oliveira and Fernandes (2009), full protanopia, deuteranopia and tritanopia, on linear RGB
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ],
)
def test_the_colours_stay_apart_for_the_colour_blind(vision):
    from skimage.color import rgb2lab

    seen = rgb2lab(((PALETTE / 255) ** 2.2 @ np.array(vision).T).clip(0, 1) ** (1 / 2.2))
    assert min(np.linalg.norm(one - other) for one, other in combinations(seen, 2)) > 20


def test_the_terminal_map_reads_without_colour_and_keeps_labels_as_text(tmp_path):
    path = write_log(tmp_path / "job.db", [".#?", "~ ."], simulated=True)
    with Log(path) as log:
        overrule(log, 1, 2, "defect", "[bold]x\x1b[2J")
    screen = io.StringIO()
    show_maps(path, [1], Console(file=screen, width=100))
    text = screen.getvalue()
    assert "SIMULATED" in text and "\n. 1 ??\n~~  . \n" in text
    assert "[bold]x?[2J" in text and "findable: 20 mm" in text
