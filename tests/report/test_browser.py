import io
import re
import threading
from contextlib import contextmanager
from datetime import date

import pytest
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader
from werkzeug.serving import make_server

from support.jobs import HOSTILE, add_job, add_tap
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Event, Grid, Job, Status
from tapedge.inspection.log.review import add_note, overrule
from tapedge.report.drawing import PALETTE
from tapedge.report.server import create_app
from tapedge.report.survey import DEFECT, MATCH, PASS, UNSURE, UNTAPPED
from tapedge.report.write import write_report
from tapedge_bench.instrument.browser import DESKTOP, PHONE, chromium

expect.set_options(timeout=30_000)


@contextmanager
def serving(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module")
def browser(need):
    with chromium(need("chromium")) as started:
        yield started


@pytest.fixture(params=[PHONE, DESKTOP], ids=["phone", "desktop"])
def page(browser, request):
    """It must raise no error, fit its screen, run nobody's text and ask nothing of the internet."""
    with browser.new_context(**request.param) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda sent: requests.append(sent.url))
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param["viewport"]["width"]
        assert (errors, page.locator("img").count()) == ([], 0)
        assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "file:", "data:"))] == []


@pytest.fixture
def log(tmp_path):
    with Log(tmp_path / "job.db", record=True) as opened:
        add_job(opened, [".#?~", "    "], part=HOSTILE, simulated=True)
        opened.set_status(Status(1, "model.tflite", (35, 15), ""))
        yield opened


def top_row(page):
    """The colours on screen in the four cells."""
    picture = Image.open(io.BytesIO(page.locator(".map > .axes > svg").screenshot())).convert("RGB")
    places = [(picture.width * (column + 0.3) / 4, picture.height * 0.35) for column in range(4)]
    return [PALETTE.tolist().index(list(picture.getpixel(place))) for place in places]


def test_an_inspector_follows_a_scan_and_reviews_a_cell(page, log):
    with serving(create_app(log.path, "a-token-for-the-tests")) as address:
        page.goto(f"{address}/?token=a-token-for-the-tests")
        expect(page.locator("#banner strong")).to_have_text("Match")
        expect(page.locator("#simulated")).to_be_visible()
        expect(page.locator("#details [name=part]")).to_have_value(HOSTILE)
        expect(page.locator("#details [name=date]")).to_have_value(date.today().isoformat())
        assert top_row(page) == [PASS, DEFECT, UNSURE, MATCH]
        expect(page.locator(".marker .next")).to_have_attribute("x", "3")

        add_tap(log, 1, "#", (35, 15))
        expect(page.locator("#banner strong")).to_have_text("Defect")
        expect(page.locator("#indications button")).to_have_count(2)

        frame = page.locator(".map > .axes > svg")
        box = frame.bounding_box()
        frame.click(position={"x": box["width"] * 0.4, "y": box["height"] * 0.2})
        expect(page.locator("#spot h2")).to_contain_text("Tap 2 at 15, 5 mm")
        expect(page.locator("#spot polyline")).to_have_count(4)
        with page.expect_response("**/taps/2.wav") as played:
            page.click("#play")
        assert played.value.ok

        page.fill("#review [name=text]", HOSTILE)
        page.click("text=Set pass")
        expect(page.locator("#spot .remark")).to_contain_text(HOSTILE)
        expect(page.locator("#indications button")).to_have_count(1)
        assert log.entry(2).spot_verdict == "defect"

        page.click("[data-key=ArrowDown]")
        expect(page.locator("#spot h2")).to_contain_text("Not tapped at 15, 15 mm")
        page.fill("#review [name=text]", "under a bracket")
        page.click("text=Add note")
        expect(page.locator("#spot .remark")).to_contain_text("under a bracket")

        page.click("#zoom-in")
        assert frame.bounding_box()["width"] > 1.9 * box["width"]
    expect(page.locator("#banner strong")).to_have_text("No connection")


def test_the_page_runs_the_instruments_jobs(page, log, monkeypatch):
    monkeypatch.setattr("tapedge.report.server.available_judges", lambda: ["wing root"])
    page.on("dialog", lambda dialog: dialog.accept())

    def asks(action, *arguments):
        with page.expect_response("**/requests"):
            action(*arguments)
        return log.events()[-1].label, log.events()[-1].data

    with serving(create_app(log.path)) as address:
        page.goto(address)
        assert [asks(page.click, button)[0] for button in ("#back", "#skip", "#end")] == [
            "back",
            "skip",
            "end_job",
        ]
        assert asks(page.click, "#check")[0] == "check"
        log.add_event(Event("check", 1, "The check failed.", verdict="failed"))
        expect(page.locator("#message")).to_have_text("The check failed.")
        assert asks(page.select_option, "#judges", "wing root") == ("use_judge", {"name": "wing root"})
        for name, value in {"part": "Rudder", "width": "40", "height": "20", "pitch": "2.5"}.items():
            page.fill(f"#start [name={name}]", value)
        action, data = asks(page.click, "text=Start job")
        assert (action, data["part"], data["grid"]) == ("start_job", "Rudder", [40, 20, 2.5])
        assert data["date"] == date.today().isoformat()

        log.set_status(Status(add_job(log, ["    "], part="Rudder").id, "wing root", (5, 5), ""))
        expect(page.locator("#banner strong")).to_have_text("Ready")
        expect(page.locator("#simulated")).to_be_hidden()
        assert top_row(page)[1:] == [UNTAPPED] * 3
        expect(page.locator("#jobs option").first).to_have_text("Job 2: Rudder (latest)")
        page.select_option("#jobs", "1")
        expect(page.locator("#banner strong")).to_have_text("Defects found")
        with page.expect_download() as download:
            page.click("#downloads >> text=HTML")
        assert "Tap test report" in download.value.path().read_text()


def test_a_narrow_last_cell_is_drawn_and_picked_where_it_is_and_the_next_job_starts_alike(page, log):
    job = log.start_job(Job(inspector="QA 4", grid=Grid(24, 10, 10))).id
    for mark, x_mm in zip(".?#", (5, 15, 22), strict=True):
        add_tap(log, job, mark, (x_mm, 5))
    log.set_status(Status(None, "model.tflite", None, ""))
    with serving(create_app(log.path)) as address:
        page.goto(address)
        assert top_row(page) == [PASS, PASS, UNSURE, UNSURE]
        frame = page.locator(".map > .axes > svg")
        for share, heading in ((0.8, "at 15, 5 mm"), (0.86, "at 22, 5 mm")):
            frame.click(position={"x": frame.bounding_box()["width"] * share, "y": 20})
            expect(page.locator("#spot h2")).to_contain_text(heading)
        page.click("#new")
        expect(page.locator("#start [name=part]")).to_be_in_viewport()
        expect(page.locator("#start [name=inspector]")).to_have_value("QA 4")
        expect(page.locator("#start [name=width]")).to_have_value("24")


def test_any_tap_of_a_job_with_no_map_is_reached_by_its_number(page, log):
    job = log.start_job(Job()).id
    taps = [add_tap(log, job, ".") for _ in range(12)]
    log.set_status(Status(job, "model.tflite", None, ""))
    with serving(create_app(log.path)) as address:
        page.goto(address)
        for tap, place, text in (
            (taps[0], "#spot h2", f"Tap {taps[0]}"),
            (1, "#message", "Job 2 has no tap 1."),
        ):
            page.fill("#find input", str(tap))
            page.click("#find button")
            expect(page.locator(place)).to_contain_text(text)


def test_one_defect_cell_shows_on_a_map_with_more_cells_than_pixels(page, log, tmp_path):
    add_tap(log, log.start_job(Job(grid=Grid(5000, 200, 1))).id, "#", (2501.5, 100.5))
    write_report(log.path, None, tmp_path / "job.html")
    page.goto((tmp_path / "job.html").as_uri())
    picture = Image.open(io.BytesIO(page.locator(".map > .axes > svg").screenshot())).convert("RGB")
    assert tuple(PALETTE[DEFECT]) in [colour for _, colour in picture.getcolors(1 << 16)]


def test_the_report_shows_its_map_and_is_marked_on_every_printed_page(page, log, tmp_path):
    overrule(log, 1, 2, "defect", HOSTILE, HOSTILE)
    add_note(log, 1, "A long note.\n" * 70)
    write_report(log.path, None, tmp_path / "job.html")
    page.goto((tmp_path / "job.html").as_uri())
    assert top_row(page) == [PASS, DEFECT, UNSURE, MATCH]
    expect(page.locator("#indications")).to_contain_text(HOSTILE)
    sheets = [re.sub(r"\s", "", sheet.extract_text()) for sheet in PdfReader(io.BytesIO(page.pdf())).pages]
    assert len(sheets) > 2 and all("SIMULATED" in sheet and "=1+1<img" in sheet for sheet in sheets)
