"""How a live run ends, and how the next takes it up."""

import signal
import sqlite3
from functools import partial

import pytest

from tapedge.inspection.judging.reference import list_references
from tapedge.inspection.log.database import Log

pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture
def handled(request):
    """Sets a signal's handler for one test."""

    def handle(number, handler):
        request.addfinalizer(partial(signal.signal, number, signal.signal(number, handler)))
        return handler

    return handle


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP]
)
def test_a_signal_leaves_everything_off_and_logged(bench, handled, number):
    def script():
        yield 0.3
        bench.hold()
        yield lambda: len(bench.history["green"]) == 5
        signal.raise_signal(number)
        yield 60

    before = handled(number, lambda *_: None)
    assert bench.run(script) == 0
    assert bench.verdicts() == ["pass"] * 3 and signal.getsignal(number) == before
    bench.assert_all_off()


def test_nohup_keeps_a_run_going(bench, handled):
    def script():
        yield 0.3
        signal.raise_signal(signal.SIGHUP)
        yield from bench.press()

    handled(signal.SIGHUP, signal.SIG_IGN)
    assert bench.run(script) == 0 and bench.verdicts() == ["pass"]


def test_an_exception_leaves_everything_off_and_logged(bench):
    def script():
        yield 0.3
        bench.hold()
        yield lambda: "green" in bench.lit()
        raise ZeroDivisionError("a bug")

    with pytest.raises(ZeroDivisionError):
        bench.run(script)
    bench.assert_all_off()
    assert [event.text for event in bench.events("fault")] == ["a bug"]
    with sqlite3.connect(bench.log_path) as database:
        assert database.execute("SELECT verdict FROM tap").fetchall() == [("pass",)]


def test_holding_the_second_button_shuts_down(bench):
    def script():
        yield 0.3
        yield from bench.press(60, "button")

    assert bench.run(script) == 10
    assert len(bench.spans("buzzer")) == 3 and list_references() == ["panel"]
    bench.assert_all_off()


def positions(bench):
    return [(tap["x_mm"], tap["y_mm"]) for tap in bench.printed]


def test_a_scan_stays_on_a_retap_goes_back_skips_and_resumes(bench):
    def first():
        yield 0.3
        for bench.under in ("sound", None, "cracked"):
            yield from bench.press(then=0.8)
        yield from bench.press(name="button")
        yield from bench.press(then=0.8)
        yield from bench.press(1.2, "button")
        yield from bench.press()

    def rest():
        yield 0.3
        yield from bench.press(60)

    bench.run(first, "--grid", "30x20")
    assert positions(bench) == [(5, 5), (15, 5), (15, 5), (15, 5), (25, 15)]
    assert [(event.x_mm, event.y_mm) for event in bench.events("skip")] == [(25, 5)]
    assert bench.run(rest, "--resume") == 0
    assert positions(bench) == [(15, 15), (5, 15)]
    with Log(bench.log_path) as log:
        assert [job.ended for job in log.jobs()] == [True]


@pytest.mark.parametrize("options", [(), ("--resume", "--serial", "B"), ("--resume", "--pitch", 5)])
def test_another_part_never_continues_an_unfinished_scan(bench, options):
    def script():
        yield 0.3
        yield from bench.press()

    bench.run(script, "--grid", "30x20", "--serial", "A")
    bench.run(script, "--grid", "30x20", *options)
    with Log(bench.log_path) as log:
        assert [len(log.entries(job.id)) for job in log.jobs()] == [1, 1]


def test_a_simulated_scan_is_refused_at_once_if_its_report_would_replace_another_file(cli, tmp_path):
    (tmp_path / "simulated-panel.html").write_text("mine")
    status, printed, error = cli("run", "--rig", "sim")
    assert (status, printed) == (1, "") and "must be kept" in error
