import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.jobs import add_job, add_tap
from tapedge.errors import SettingsError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Event, Grid
from tapedge.inspection.scan import Lattice, Scan, parse_grid


def walk(scan):
    while scan.position:
        yield scan.position
        scan.advance()


def test_the_order_is_serpentine():
    assert list(walk(Scan(Grid(30, 20, 10)))) == [(5, 5), (15, 5), (25, 5), (25, 15), (15, 15), (5, 15)]


@given(st.floats(1, 20), st.floats(1, 20), st.floats(0.1, 50))
def test_each_cell_is_visited_once_and_on_the_part(across, down, pitch):
    grid = Grid(across * pitch, down * pitch, pitch)
    scan = Scan(grid)
    x_mm, y_mm = np.array(list(walk(scan))).T
    assert sorted(Lattice.of(grid).cells(x_mm, y_mm)) == list(range(scan.total))
    assert 0 < grid.width_mm - x_mm.max() <= 0.511 * pitch
    assert 0 < grid.height_mm - y_mm.max() <= 0.511 * pitch
    assert Lattice.of(grid).areas_mm2.sum() == pytest.approx(grid.width_mm * grid.height_mm, rel=0.021)


def test_a_strip_that_the_pitch_leaves_over_is_tapped_in_its_middle():
    assert list(walk(Scan(Grid(24, 13, 10)))) == [(5, 5), (15, 5), (22, 5), (22, 11.5), (15, 11.5), (5, 11.5)]
    assert Scan(Grid(100, 0.3 * 333, 33.3)).total == 9


def test_back_stops_at_the_start_and_reopens_a_finished_scan():
    scan = Scan(Grid(20, 10, 10))
    scan.back(scan.position)
    assert list(walk(scan)) == [(5, 5), (15, 5)]
    scan.advance()
    scan.back(None)
    assert scan.position == (15, 5)


def test_a_move_that_comes_late_or_twice_is_about_the_cell_that_it_names():
    scan = Scan(Grid(50, 10, 10))
    for cell in ((5, 5), (15, 5), (25, 5), (15, 5), (25, 5)):
        scan.advance(cell)
    assert scan.position == (35, 5)
    scan.back((25, 5))
    scan.back((25, 5))
    assert scan.position == (15, 5)


@pytest.mark.parametrize(
    ("moves", "left"),
    [
        ("", [5, 15, 25, 35]),
        (".5 skip15 r25", [25, 35]),
        (".5 .15 .25 back35 back25 .15", [25, 35]),
        (".5 .15 .25 redo5", [5, 35]),
        (".5 .15 .25 redo5 .5", [35]),
        (".5 .15 .25 .35", []),
    ],
)
def test_a_resumed_scan_is_where_its_taps_and_moves_left_it(tmp_path, moves, left):
    with Log(tmp_path / "job.db", record=True) as log:
        job = add_job(log, ["    "])
        for kind, x_mm in re.findall(r"([a-z.]+)(\d+)", moves):
            if kind in ".r":
                add_tap(log, job.id, kind, (float(x_mm), 5))
            else:
                log.add_event(Event(kind, job.id, x_mm=float(x_mm), y_mm=5))
        add_tap(log, job.id, ".", (35, 5), settles=False)
        assert [x_mm for x_mm, _ in walk(Scan.resume(log, job))] == left


@pytest.mark.parametrize("size", ["200x150", " 200 X 150 ", "200\u00d7150 mm", "200.0*150"])
def test_sizes_as_people_type_them(size):
    assert parse_grid(size, 10) == Grid(200, 150, 10)


@pytest.mark.parametrize(
    ("size", "pitch"),
    [("200", 10), ("1x2x3", 1), ("0x5", 1), ("nanx5", 1), ("5x5", 0), ("5x5", 6), ("9000x9000", 1)],
)
def test_unusable_grids_are_refused(size, pitch):
    with pytest.raises(SettingsError, match="grid"):
        parse_grid(size, pitch)


def test_a_grid_is_recovered_from_positions_with_gaps():
    x_mm, y_mm = np.mgrid[-10:11:2, 100:131:5].reshape(2, -1)[:, 10:].astype(float)
    assert Lattice.fit(x_mm, y_mm) == Lattice(10, 7, 2, 5, -9, 97.5)


def test_scattered_positions_claim_no_finer_pitch_than_their_density():
    x_mm, y_mm = np.random.default_rng(0).uniform(0, 100, (2, 400)).round(1)
    lattice = Lattice.fit(x_mm, y_mm)
    assert lattice.smallest_flaw_mm == pytest.approx(10, rel=0.1)
    assert lattice.cells(x_mm, y_mm).min() >= 0
