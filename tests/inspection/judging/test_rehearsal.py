from itertools import count

import numpy as np
import pytest

from tapedge.graph.card import Card
from tapedge.inspection.judging.judge import SLOW_REHEARSALS, Judge


@pytest.mark.parametrize(("seconds", "expected"), [(0.0005, 20), (0.01, SLOW_REHEARSALS)])
def test_only_a_quick_machine_keeps_rehearsing(monkeypatch, seconds, expected):
    monkeypatch.setattr("time.thread_time", count(0, seconds).__next__)
    windows = []
    judge = Judge(
        Card(classes=("sound", "cracked")), lambda window: windows.append(window) or np.zeros(2), "test"
    )
    for _ in range(20):
        judge.rehearse()
    assert len(windows) == expected
