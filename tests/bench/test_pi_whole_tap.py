import pytest

from tapedge_bench.engine.pi_estimate import BOARDS
from tapedge_bench.instrument.pi_whole_tap import counted_events, estimate_ms

DUMP = """events: Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw Bc Bcm Bi Bim
ob=/usr/lib/libpython3.11.so
fn=call
12 100000 0 0 600 0 0 300 0 0 0 400 0 100
cob=???
calls=1 0
12 900000 0 0 0 400 0 0 100
ob=???
fn=0x1000
0 900000 0 0 0 400 0 0 100
calls=1 0
0 77
totals: 1000000 0 0 600 400 0 300 100 0 0 400 0 100
"""


def test_compiled_code_is_charged_once_and_its_misses_too():
    events = counted_events(DUMP)
    assert (events["Ir"], events["compiled"]) == (1_000_000, 900_000)
    assert estimate_ms(BOARDS[0], 2e6, events) == pytest.approx(
        {"compiled": 2.0, "python": 0.13 + 500 * 8e-6, "misses": 1000 * 17e-6 + 400 * 150e-6}
    )
