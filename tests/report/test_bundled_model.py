import pytest

from tapedge.graph.modelfile import BUNDLED
from tapedge.inspection.judging.judge import load_judge
from tapedge.inspection.log.records import Grid
from tapedge.rig.simulator import CLASSES, Panel
from tapedge_bench.instrument.maps import scan_panel, score_map


@pytest.fixture(scope="module")
def judge():
    return load_judge(BUNDLED / "densenet_int8.tflite")


def test_its_card_marks_it_as_simulated(judge):
    assert (judge.card.simulated, set(judge.card.classes), judge.card.sound) == (
        True,
        set(CLASSES),
        ("sound",),
    )


def test_it_finds_and_sizes_each_large_defect_of_an_unseen_panel(judge):
    panel, top_third = Panel("aluminium", 7), Grid(200, 66, 2)
    known, counts = score_map(panel, judge, scan_panel(panel, judge, top_third), top_third)
    large = [each for each in known if each.outline.size_mm >= 10 and each.outline.y_mm < 66]
    assert len(large) >= 2
    assert max(abs(each.area_error) for each in large) <= 0.15
    assert counts["defect cells 0.5 mm or more inside, passed"] == 0
    assert counts["sound cells, passed"] >= 0.95 * counts["sound cells"]
