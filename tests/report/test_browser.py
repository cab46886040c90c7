import io
import re
import signal
import threading
from contextlib import contextmanager
from datetime import date

import pytest
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader
from werkzeug.serving import make_server

from support.jobs import CARD, HOSTILE, add_job, add_tap, write_log
from support.waiting_rig import instrument
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Grid, Job, JudgeInfo, Status
from tapedge.inspection.log.review import add_note, overrule
from tapedge.report import live
from tapedge.report.drawing import PALETTE
from tapedge.report.server import create_app
from tapedge.report.survey import DEFECT, MATCH, PASS, SKIPPED, UNSURE
from tapedge.report.write import write_report
from tapedge_bench.instrument.browser import DESKTOP, PHONE, chromium

expect.set_options(timeout=30_000)


@contextmanager
def serving(app, port=0):
    server = make_server("127.0.0.1", port, app, threaded=True)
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


either_screen = pytest.mark.parametrize("page", [PHONE, DESKTOP], ids=["phone", "desktop"], indirect=True)


@pytest.fixture
def page(browser, request):
    """It must raise no error, fit its screen, run nobody's text and ask nothing of the internet."""
    screen = getattr(request, "param", PHONE)
    with browser.new_context(**screen) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda sent: requests.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= screen["viewport"]["width"]
        assert (errors, page.locator("img").count()) == ([], 0)
        assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "file:", "data:"))] == []


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "SILENT_S", 1000)
    with Log(tmp_path / "job.db", record=True) as opened:
        add_job(opened, [".#?~", "    "], part=HOSTILE, simulated=True)
        opened.set_status(Status(1, "model.tflite", (35, 15), tap=opened.entry(4)))
        yield opened


def top_row(page):
    """The colours on screen in the four cells."""
    picture = Image.open(io.BytesIO(page.locator(".map > .axes > svg").first.screenshot())).convert("RGB")
    places = [(picture.width * (column + 0.3) / 4, picture.height * 0.35) for column in range(4)]
    return [PALETTE.tolist().index(list(picture.getpixel(place))) for place in places]


def pick(page, share):
    """The cell of the top row that is this far across."""
    frame = page.locator(".map > .axes > svg")
    frame.click(position={"x": frame.bounding_box()["width"] * share, "y": 12})


def shows(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)


@either_screen
def test_an_inspector_follows_a_scan_and_reviews_a_cell(page, log):
    with serving(create_app(log.path, "a-token-for-the-tests")) as address:
        page.goto(f"{address}/?token=a-token-for-the-tests")
        shows(page, "#banner", "Match")
        expect(page.locator("#simulated")).to_be_visible()
        expect(page.locator("#details [name=part]")).to_have_value(HOSTILE)
        expect(page.locator("#details [name=date]")).to_have_value(date.today().isoformat())
        assert top_row(page) == [PASS, DEFECT, UNSURE, MATCH]
        expect(page.locator(".marker .next")).to_have_attribute("x", "3")

        add_tap(log, 1, "#", (35, 15))
        expect(page.locator("#indications button")).to_have_count(2)
        pick(page, 0.4)
        shows(page, "#spot h2", "Tap 2 at 15, 5 mm")
        expect(page.locator("#spot polyline")).to_have_count(4)
        for button, sound in (("#play", "2.wav"), ("#play-good", "2/good.wav")):
            with page.expect_response(f"**/taps/{sound}") as played:
                page.click(button)
            assert played.value.ok

        page.fill("#review [name=text]", HOSTILE)
        page.dblclick("text=Set pass")
        shows(page, "#spot .remark", HOSTILE)
        expect(page.locator("#indications button")).to_have_count(1)

        page.click("[data-key=ArrowDown]")
        shows(page, "#spot h2", "Not tapped at 15, 15 mm")
        page.fill("#review [name=text]", "under a bracket")
        page.press("#review [name=text]", "Enter")
        shows(page, "#spot .remark", "under a bracket")
        assert [event.kind for event in log.events()] == ["overrule", "note"]

        page.click("#layer")
        shows(page, "#map .heat", "sound")
        width = page.locator(".map > .axes > svg").bounding_box()["width"]
        page.click("#zoom-in")
        assert page.locator(".map > .axes > svg").bounding_box()["width"] > 1.9 * width
    shows(page, "#banner", "No connection")
    expect(page.locator("#skip")).to_be_hidden()


def test_a_whole_day_from_the_phone_with_no_reference_at_first(page, own_folders, tmp_path):
    with instrument("--log", "job.db", "--grid", "40x10") as rig:
        page.goto(rig.address)
        page.click("#first-reference")
        for spot in range(1, 5):
            shows(page, "#banner", f"good spot {spot} of 4")
            rig.tap(*["good"] * 5)
        shows(page, "#banner", "Reference made")

        rig.tap("bad", "good")
        shows(page, "#next", "25")
        page.click("#back")
        shows(page, "#next", "15")
        page.click("#skip")
        shows(page, "#next", "25")
        shows(page, "#map .legend", "Skipped 1")
        assert top_row(page)[:2] == [DEFECT, SKIPPED]

        page.click("#check")
        shows(page, "#banner", "0 of 5")
        rig.tap("good", "good")
        shows(page, "#banner", "2 of 5")
        page.click("#cancel")
        shows(page, "#banner", "Cancelled")
        rig.tap("good", "good")
        shows(page, "#banner", "No job is running")

        pick(page, 0.1)
        shows(page, "#spot h2", "Tap 1 at")
        page.click("#redo")
        shows(page, "#next", "5,")
        rig.tap("good")
        shows(page, "#spot h2", "Tap 5 at")
        shows(page, "#result", "Defect calls replaced by a later tap: 1")
        page.click("#check")
        shows(page, "#banner", "0 of 5")
        rig.tap(*["bad"] * 5)
        shows(page, "#banner", "Check failed")
        shows(page, "#result", "but a reference check failed")

        page.click("summary >> text=New job")
        page.fill("#start_job [name=part]", "Rudder")
        page.dblclick("text=Start job")
        shows(page, "#banner", "Check needed")
        page.click("#end")
        shows(page, "#banner", "No job is running")
        with page.expect_download() as download:
            page.click("#downloads >> text=HTML")
        report = download.value.path().read_text()
        assert "Rudder" in report and "Before this job, a check on a good spot failed" in report

        page.click("#resume")
        shows(page, "#link", "● Live")
        rig.process.send_signal(signal.SIGSTOP)
        shows(page, "#banner", "Not answering")
        shows(page, "#link", "Not live")
    with Log(tmp_path / "job.db") as log:
        assert [(job.part, job.date) for job in log.jobs()[1:]] == [("Rudder", date.today().isoformat())]


def test_a_narrow_last_cell_is_drawn_and_picked_where_it_is_and_the_next_job_starts_alike(page, log):
    job = log.start_job(Job(inspector="QA 4", grid=Grid(24, 10, 10))).id
    for mark, x_mm in zip(".?#", (5, 15, 22), strict=True):
        add_tap(log, job, mark, (x_mm, 5))
    log.set_status(Status(None, "model.tflite"))
    with serving(create_app(log.path)) as address:
        page.goto(address)
        assert top_row(page) == [PASS, PASS, UNSURE, UNSURE]
        for share, heading in ((0.8, "at 15, 5 mm"), (0.86, "at 22, 5 mm")):
            pick(page, share)
            shows(page, "#spot h2", heading)
        page.click("#new")
        expect(page.locator("#start_job [name=part]")).to_be_in_viewport()
        expect(page.locator("#start_job [name=inspector]")).to_have_value("QA 4")
        expect(page.locator("#start_job [name=width]")).to_have_value("24")


def test_recordings_are_reviewed_one_after_another_on_a_slow_link(page, tmp_path):
    with Log(tmp_path / "files.db", record=True) as log:
        job, judge = (
            log.start_job(Job(rig="recordings")).id,
            log.add_judge(JudgeInfo("m", "model", "0", CARD)),
        )
        for number in range(1, 71):
            verdict = "retap" if number == 70 else "unsure" if number > 66 else "pass"
            entry = Entry(f"pillar-{number}.wav", 0, verdict, latency_ms=1, job=job, judge=judge)
            log.add_tap(entry._replace(spot_verdict=None if verdict == "retap" else verdict))
    note, held = page.locator("#review [name=text]"), []
    with serving(create_app(log.path)) as address:
        page.goto(address)
        page.click("text=Page →")
        shows(page, "#list", "pillar-13.wav")
        page.select_option("#filter", "open")
        page.click("#list >> text=pillar-67.wav")
        shows(page, "#spot h2", "Tap 67")

        page.route("**/overrules", lambda route: held.append(route), times=1)
        note.fill("dull")
        page.select_option("#review [name=label]", "disbond")
        page.click("text=Set defect")
        page.click("#following")
        shows(page, "#spot h2", "Tap 68")
        expect(note).to_have_value("")
        note.fill("half typed")
        held[0].continue_()
        shows(page, "#filter", "Reviewed (1)")
        page.reload()
        shows(page, "#spot h2", "Tap 68")
        expect(note).to_have_value("half typed")

        page.fill("#search", "ar-70")
        page.click("#list >> text=pillar-70.wav")
        shows(page, "#spot h2", "Tap 70")
        note.fill("a cough")
        page.click("#review .aside")
        shows(page, "#result", "1 set aside")
    with Log(log.path) as log:
        said = [(event.tap, event.verdict, event.label, event.text) for event in log.events()]
    assert said == [(67, "defect", "disbond", "dull"), (70, "aside", None, "a cough")]


def test_a_verdict_that_comes_late_is_not_shown(page, log):
    held = []
    with serving(create_app(log.path)) as address:
        page.goto(address)
        shows(page, "#banner", "Match")
        page.route("**/state?*", lambda route: held.append(route))
        shows(page, "#banner", "No connection")
        page.wait_for_timeout(1000)
        held[0].continue_()
        shows(page, "#banner", "Slow link")


def test_a_tab_that_is_left_open_drops_all_of_the_old_log(page, tmp_path):
    with serving(create_app(write_log(tmp_path / "a.db", ["."], part="Flap"))) as address:
        page.goto(address)
        pick(page, 0.5)
        shows(page, "#spot h2", "Tap 1")
    with serving(create_app(write_log(tmp_path / "b.db", ["#"], part="Rudder")), int(address.split(":")[2])):
        shows(page, "#jobs", "Rudder")
        shows(page, "#result", "Defects found")
        expect(page.locator("#spot")).to_be_hidden()


def test_one_defect_cell_shows_on_a_map_with_more_cells_than_pixels(page, log, tmp_path):
    add_tap(log, log.start_job(Job(grid=Grid(5000, 200, 1))).id, "#", (2501.5, 100.5))
    write_report(log.path, None, tmp_path / "job.html")
    page.goto((tmp_path / "job.html").as_uri())
    picture = Image.open(io.BytesIO(page.locator(".map > .axes > svg").first.screenshot())).convert("RGB")
    assert tuple(PALETTE[DEFECT]) in [colour for _, colour in picture.getcolors(1 << 16)]


@either_screen
def test_the_report_shows_its_map_and_is_marked_on_every_printed_page(page, log, tmp_path):
    overrule(log, 1, 2, "defect", HOSTILE, HOSTILE)
    add_note(log, 1, "A long note.\n" * 70)
    write_report(log.path, None, tmp_path / "job.html")
    page.goto((tmp_path / "job.html").as_uri())
    assert top_row(page) == [PASS, DEFECT, UNSURE, MATCH]
    expect(page.locator("#indications")).to_contain_text(HOSTILE)
    sheets = [re.sub(r"\s", "", sheet.extract_text()) for sheet in PdfReader(io.BytesIO(page.pdf())).pages]
    assert len(sheets) > 2 and all("SIMULATED" in sheet and "=1+1<img" in sheet for sheet in sheets)
