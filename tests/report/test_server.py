import io
import os
import stat
import subprocess
import sys
import urllib.request
import wave
from pathlib import Path

import pytest
import segno

from support.jobs import CARD, add_job, add_tap, write_log
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Event, Outcome, Progress, Status
from tapedge.report import live
from tapedge.report.access import token_for
from tapedge.report.server import create_app
from tapedge_bench.instrument.browser import served

TOKEN = "a-token-for-the-tests"


RUNNING = Status(1, "model.tflite", (25, 5))


@pytest.fixture
def log(tmp_path, monkeypatch):
    """As a running instrument holds it."""
    monkeypatch.setattr(live, "SILENT_S", 1000)
    with Log(tmp_path / "job.db", record=True) as opened:
        add_job(opened, ["#. ", "   "])
        opened.set_status(RUNNING)
        yield opened


@pytest.fixture
def client(log):
    client = create_app(log.path).test_client()
    client.state = lambda **view: (
        client.get("/state", query_string={"log": log.identity, "job": 1} | view).json
    )
    client.send = lambda path, **body: client.post(f"/logs/{log.identity}{path}", json=body)
    return client


def test_the_banner_is_what_the_instrument_says_and_only_over_its_own_job(log, client):
    def banner(**told):
        log.set_status(RUNNING._replace(**told))
        return client.state(follow=False)["banner"][1]

    passed = log.entry(2)
    assert banner() == "Ready"  # as after --resume
    assert banner(tap=passed) == "Pass"
    assert banner(tap=passed._replace(spot_verdict=None)) == "Tap again"
    assert banner(tap=passed, fault="silent") == "Fault"
    assert banner(tap=passed, job=add_job(log, [" "]).id) == "Job 2 is running"
    assert banner(tap=passed, job=None) == "No job is running"
    assert banner(task=Progress("Checking", "Tap.", 2, 5)) == "2 of 5"
    assert live.banner(Status(task=Progress("Loading", "Loading a.")), None)[1:] == ("Working", "Loading a.")
    assert banner(job=None, outcome=Outcome(False, "Check failed")) == "Check failed"
    assert (banner(judge=""), banner(mismatch="the gain differs")) == ("No reference", "Check needed")
    client.send("/jobs/1/overrules", tap=2, verdict="defect")
    assert banner(tap=passed) == "Defect"
    log.close()
    assert client.get("/state").json["banner"] is None


def test_an_instrument_with_no_heartbeat_is_not_live_and_takes_no_request(log, client):
    os.utime(f"{log.path}-lock", (0, 0))
    log.set_status(RUNNING._replace(tap=log.entry(2)))
    state = client.state()
    assert (state["silent"], state["instrument"], state["banner"]) == (True, None, None)
    assert client.send("/requests", action="skip", job=1).status_code == 409
    log.heartbeat()
    assert client.state()["banner"][1] == "Pass"


def test_a_part_is_sent_again_only_when_it_has_changed(log, client):
    seen = client.state(x=5, y=5)["stamps"]
    again = client.state(x=5, y=5, seen=seen)
    assert (again["parts"], again["stamps"]) == ({}, seen)
    add_tap(log, 1, ".", (25, 5))
    parts = client.state(x=5, y=5, seen=seen)["parts"]
    assert "50.0%" in parts["result"] and "map" in parts and "spot" not in parts


def test_a_page_of_another_log_can_neither_change_nor_fetch_anything(log, client, tmp_path):
    other = create_app(write_log(tmp_path / "other.db", ["#"])).test_client()
    prefix = f"/logs/{log.identity}"
    assert other.post(f"{prefix}/jobs/1/overrules", json={"tap": 1, "verdict": "pass"}).status_code == 409
    assert {other.get(prefix + path).status_code for path in ("/jobs/1/report.csv", "/taps/1.wav")} == {409}
    state = other.get(f"/state?log={log.identity}&job=1&tap=1").json
    assert state["log"] != log.identity and state["parts"]["spot"] is None


def test_a_tap_that_was_tapped_over_cannot_be_overruled_and_shows_its_cells_new_one(log, client):
    add_tap(log, 1, ".", (5, 5))
    answer = client.send("/jobs/1/overrules", tap=1, verdict="defect")
    assert (answer.status_code, log.events()) == (409, [])
    assert client.state(tap=1)["parts"]["spot"]["tap"] == 3


def test_a_class_is_kept_is_never_made_by_a_slip_and_a_double_press_logs_once(log, client):
    def overrule(**said):
        return client.send("/jobs/1/overrules", tap=1, verdict="defect", **said)

    assert "no class 'disbnd'" in overrule(label="disbnd").text
    assert [overrule(label=label).json["label"] for label in ("Disbond", "disbond", "")] == ["disbond"] * 3
    assert overrule(text="seen again").json["label"] == "disbond"
    assert overrule(label="crushed core", new_class=True).status_code == 200
    assert client.state(tap=2)["parts"]["spot"]["classes"][-1] == "crushed core"
    for _ in range(2):
        client.send("/jobs/1/notes", tap=1, text="paint")
    assert [event.label for event in log.events()] == ["disbond", "disbond", "crushed core", None]


def test_a_spot_is_shown_and_played_against_the_reference_or_else_a_passed_neighbour(log, client):
    def frames(path):
        with wave.open(io.BytesIO(client.get(f"/logs/{log.identity}/taps/{path}.wav").data)) as sound:
            return sound.getnframes()

    assert "Tap 2, which passed" in client.state(x=5, y=5)["parts"]["spot"]["html"]
    card = CARD | {"example": [0.1, -0.1] * 1024, "rate_hz": 48_000, "lead": 64}
    tap = add_tap(log, 1, "~", card=card)
    html = client.state(tap=tap)["parts"]["spot"]["html"]
    assert "Reference" in html and html.count("<polyline") == 4
    assert (frames(1), frames(f"{tap}/good")) == (len(log.clip(1).samples), 2048)


def test_a_refusal_reaches_whoever_asked(log, client):
    asked = client.send("/requests", action="back", job=1).json["asked"]
    log.add_event(Event("refusal", None, "There is no scan.", data={"request": asked}))
    assert [client.state(**each)["refusal"] for each in ({"asked": asked}, {})] == ["There is no scan.", ""]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/requests", {"action": "fire", "job": 1}, "action"),
        ("/requests", {"action": "skip"}, "job"),
        ("/requests", {"action": "start_job", "job": 1, "grid": [9000, 9000, 1]}, "cells"),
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
    answer = client.post(f"/logs/{log.identity}{path}", json=body)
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
    assert (
        client.post(f"/logs/{log.identity}/jobs/1/notes", json={"text": "x"}, headers=headers).status_code
        == 403
    )
    assert log.events() == []


def test_forms_cannot_post_and_frames_cannot_show_the_page(log, client):
    path = f"/logs/{log.identity}/jobs/1/notes"
    assert client.post(path, data='{"text": "x"}', content_type="text/plain").status_code == 415
    assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]


def test_with_a_token_nothing_is_served_without_it(log):
    client = create_app(log.path, TOKEN).test_client()
    prefix = f"/logs/{log.identity}"
    paths = ("/", "/state", "/static/page.js", f"{prefix}/taps/1.wav", f"{prefix}/jobs/1/report.csv")
    assert {client.get(path).status_code for path in (*paths, "/?token=é", "/?token=")} == {403}
    assert client.post(f"{prefix}/requests", json={"action": "skip", "job": 1}).status_code == 403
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


def test_the_command_listens_on_loopback_and_explains_a_port_in_use(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(os, "nice", lambda _: None)
    path = write_log(tmp_path / "job.db", ["#."], part="Flap")
    with served(path) as address:
        assert address.startswith("http://127.0.0.1:")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert b"Flap" in direct.open(f"{address}state").read()
        code, _, error = cli("serve", path, "--port", address.split(":")[-1].strip("/"))
        assert code == 1 and "--port" in error


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
def test_the_threads_that_serve_are_below_the_instrument(log):
    command = [sys.executable, "-m", "tapedge", "serve", log.path, "--port", "0"]
    alone = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=alone) as server:
        server.stdout.readline()
        threads = [int(each.name) for each in Path(f"/proc/{server.pid}/task").iterdir()]
        priorities = [os.getpriority(os.PRIO_PROCESS, thread) for thread in threads]
        server.terminate()
    assert len(threads) > 4 and set(priorities) == {min(os.nice(0) + 10, 19)}
