import io
import stat
import urllib.request
import wave

import pytest
import segno

from support.jobs import CARD, add_job, add_tap, write_log
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Event, Job, Status
from tapedge.report.access import token_for
from tapedge.report.server import create_app
from tapedge_bench.instrument.browser import served

TOKEN = "a-token-for-the-tests"


@pytest.fixture
def log(tmp_path):
    """As a running instrument holds it."""
    with Log(tmp_path / "job.db", record=True) as opened:
        add_job(opened, ["#. ", "   "])
        opened.set_status(Status(1, "model.tflite", (25, 5), ""))
        yield opened


@pytest.fixture
def client(log):
    return create_app(log.path).test_client()


def test_the_banner_is_green_only_for_a_spot_that_has_just_passed(log, client):
    def banner():
        return client.get("/state").json["banner"][:2]

    assert banner() == ["pass", "Pass"]
    log.add_event(Event("fault", 1, "silent", label="microphone"))
    log.set_status(Status(1, "model.tflite", (25, 5), "silent"))
    assert banner() == ["fault", "Fault"]
    log.set_status(Status(1, "model.tflite", (25, 5), ""))
    assert banner() == ["untapped", "Ready"]
    for mark, settles, expected in (
        ("r", True, "Tap again"),
        (".", False, "Tap again"),
        ("~", True, "Match"),
    ):
        add_tap(log, 1, mark, (25, 5), settles)
        assert banner()[1] == expected
    client.post("/jobs/1/overrules", json={"tap": 5, "verdict": "defect"})
    assert banner() == ["defect", "Defect"]
    log.add_event(Event("check", 1, verdict="failed"))
    assert banner() == ["fault", "Check failed"]
    log.close()
    assert banner() == ["defect", "Defects found"]


def test_the_map_is_sent_again_only_when_it_has_changed(log, client):
    seen = client.get("/state").json["revision"]
    assert "map" not in client.get(f"/state?seen={seen}").json
    add_tap(log, 1, ".", (25, 5))
    assert "50.0%" in client.get(f"/state?seen={seen}").json["map"]


def test_a_spot_from_a_recording_says_where_to_find_it(log, client):
    job = log.start_job(Job(rig="recordings")).id
    tap = log.add_tap(log.entry(1)._replace(job=job, source="flange <1>.m4a", time_s=12.5), log.clip(1))
    assert "flange &lt;1&gt;.m4a, at 12.50 s" in client.get(f"/jobs/{job}/spot?tap={tap}").json["html"]


def test_a_spot_is_shown_against_the_reference_or_else_a_passed_neighbour(log, client):
    assert "Tap 2, which passed" in client.get("/jobs/1/spot?x=5&y=5").json["html"]
    card = CARD | {"example": [0.1, -0.1] * 1024, "rate_hz": 48_000, "lead": 64}
    html = client.get(f"/jobs/1/spot?tap={add_tap(log, 1, '~', card=card)}").json["html"]
    assert "Reference" in html and html.count("<polyline") == 4
    with wave.open(io.BytesIO(client.get("/taps/1.wav").data)) as sound:
        assert (sound.getframerate(), sound.getnframes()) == (48_000, len(log.clip(1).samples))


def test_a_refusal_reaches_whoever_asked(log, client):
    asked = client.post("/requests", json={"action": "back"}).json["asked"]
    log.add_event(Event("refusal", None, "There is no scan."))
    assert client.get(f"/state?asked={asked}").json["answer"] == "There is no scan."
    assert client.get("/state").json["answer"] == ""


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/requests", {"action": "fire"}, "action"),
        ("/requests", {"action": "use_judge", "name": "../model.tflite"}, "no reference or model"),
        ("/requests", {"action": "start_job", "grid": [9000, 9000, 1]}, "cells"),
        ("/jobs/1", {"date": "tomorrow"}, "date"),
        ("/jobs/1", {"part": "x" * 201}, "part"),
        ("/jobs/1", [], "request"),
        ("/jobs/2", {"part": "x"}, "no job 2"),
        ("/jobs/1/notes", {"text": " "}, "empty"),
        ("/jobs/1/notes", {"text": "x", "tap": 10**30}, "Cannot use"),
        ("/jobs/1/overrules", {"tap": 9, "verdict": "pass"}, "no tap 9"),
    ],
)
def test_bad_requests_are_explained_and_change_nothing(log, client, path, body, cause):
    answer = client.post(path, json=body)
    assert (answer.status_code, answer.mimetype) == (400, "text/plain")
    assert cause in answer.text
    assert (log.events(), log.job(1).part) == ([], "")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example", "Origin": "http://127.0.0.1.other.example"},
    ],
)
def test_other_sites_can_neither_read_nor_post(log, client, headers):
    assert client.get("/state", headers=headers).status_code == 403
    assert client.post("/jobs/1/notes", json={"text": "x"}, headers=headers).status_code == 403
    assert log.events() == []


def test_forms_cannot_post_and_frames_cannot_show_the_page(client):
    assert client.post("/jobs/1/notes", data='{"text": "x"}', content_type="text/plain").status_code == 415
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


def test_with_a_token_nothing_is_served_without_it(log):
    client = create_app(log.path, TOKEN).test_client()
    paths = ("/", "/state", "/static/page.js", "/taps/1.wav", "/jobs/1/report.csv")
    assert {client.get(path).status_code for path in (*paths, "/?token=é", "/?token=")} == {403}
    assert client.post("/requests", json={"action": "skip"}).status_code == 403
    welcome = client.get(f"/?token={TOKEN}")
    assert welcome.location == "/" and "HttpOnly" in welcome.headers["Set-Cookie"]
    assert {client.get(path, buffered=True).status_code for path in paths} == {200}
    assert client.get("/state", headers={"Host": "other.example"}).status_code == 403


def test_any_address_but_loopback_has_one_private_lasting_token(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert {token_for(host) for host in ("127.0.0.1", "::1", "localhost")} == {None}
    (token,) = {token_for(host) for host in ("0.0.0.0", "::", "", "*", "10.42.0.1", "pi.local")}
    assert cli("serve", "job.db", "--host", "10.42.0.1", "--qr", tmp_path / "code.png")[0] == 0
    expected = io.BytesIO()
    segno.make_qr(f"http://10.42.0.1:8765/?token={token}", error="q").save(expected, kind="png", scale=8)
    assert (tmp_path / "code.png").read_bytes() == expected.getvalue()
    for file in (tmp_path / "code.png", tmp_path / "tapedge" / "page-token"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    (tmp_path / "tapedge" / "page-token").write_text("\n")
    assert "delete it" in cli("serve", "job.db", "--host", "10.42.0.1", "--qr", tmp_path / "code.png")[2]


def test_the_command_listens_on_loopback_and_explains_a_port_in_use(tmp_path, cli):
    path = write_log(tmp_path / "job.db", ["#."], part="Flap")
    with served(path) as address:
        assert address.startswith("http://127.0.0.1:")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"Flap" in direct.open(f"{address}state").read()
        code, _, error = cli("serve", path, "--port", address.split(":")[-1].strip("/"))
        assert code == 1 and "--port" in error
