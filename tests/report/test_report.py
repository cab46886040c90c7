import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support.jobs import CARD, HOSTILE, add_job, add_tap, write_log
from tapedge.errors import DataError
from tapedge.inspection.log.database import Log
from tapedge.inspection.log.records import Entry, Event, Job, JudgeInfo
from tapedge.inspection.log.review import add_note, overrule
from tapedge.report.content import Report
from tapedge.report.drawing import PALETTE
from tapedge.report.markup import render
from tapedge.report.survey import DEFECT, PASS, Survey
from tapedge.report.write import write_report
from tapedge.taps.csv_text import csv_text

COORDINATE = st.floats(allow_nan=False) | st.floats(-50, 50) | st.integers(0, 3)


@pytest.fixture
def path(tmp_path):
    used = {"equipment": {"microphone": "USB PnP"}}
    details = {"part": HOSTILE, "inspector": "Zoë", "date": "2026-03-04", "settings": used}
    with Log(write_log(tmp_path / "job.db", [".##.", "..?r"], simulated=True, **details)) as log:
        overrule(log, 1, 7, "pass", text="checked by ultrasound")
        add_note(log, 1, "@SUM(A1)", tap=2)
        log.add_event(Event("check", 1, "5 of 5 were green", verdict="ok"))
        log.add_event(Event("fault", 1, "The microphone is silent.", label="microphone"))
    return tmp_path / "job.db"


@pytest.fixture
def written(cli):
    def write(log, suffix, *options):
        code, printed, error = cli("report", log, "--out", log.with_suffix(suffix), *options)
        assert code == 0, error
        assert str(log.with_suffix(suffix)) in printed
        return log.with_suffix(suffix)

    return write


def test_the_html_holds_the_whole_record(path, written):
    html = written(path, ".html").read_text()
    expected = (
        "Zoë|2026-03-04|USB PnP|model.tflite|0.4%|5 of 5 were green|ultrasound|@SUM(A1)|is silent|signature"
    )
    assert [text for text in expected.split("|") if text not in html] == []
    assert "can find is 20&nbsp;mm" in html and "SIMULATED" in html and "not been ended" in html
    assert "<img" not in html and "http" not in html.replace("http-equiv", "")


def test_the_csv_has_a_row_a_tap_and_no_formula(path, written):
    rows = list(csv.DictReader(written(path, ".csv").open(encoding="utf-8-sig")))
    assert [row["indication"] for row in rows] == ["", "1", "1", "", "", "", "", ""]
    assert (rows[6]["verdict"], rows[6]["final_verdict"], rows[7]["final_verdict"]) == ("unsure", "pass", "")
    assert (rows[1]["note"], rows[1]["part"], rows[1]["simulated"]) == ("'@SUM(A1)", f"'{HOSTILE}", "yes")


def test_the_csv_gives_no_pass_that_was_withdrawn_and_has_the_jobs_result(tmp_path, written):
    with Log(write_log(tmp_path / "job.db", ["... "])) as log:
        log.add_event(Event("skip", 1, x_mm=5, y_mm=5))
        add_tap(log, 1, "?", (15, 5))
        log.add_event(Event("check", 1, verdict="failed"))
    rows = list(csv.DictReader(written(log.path, ".csv").open(encoding="utf-8-sig")))
    finals = [(row["final_verdict"], row["final_label"]) for row in rows]
    assert finals == [("", ""), ("", ""), ("pass", "sound"), ("unsure", "sound")]
    assert {row["job_result"] for row in rows} == {"No defect found, but a reference check failed"}
    for text in ("Coverage: 50.0%", "not been ended", "good spot failed", "This can miss"):
        assert text in rows[0]["job_remarks"]


def test_only_text_is_kept_from_being_a_formula():
    assert csv_text([[-1.5, "-1+2", " =A1", "a;=A1", "a-b"]]) == "-1.5,'-1+2,' =A1,a;'=A1,a-b\r\n"


def test_the_json_holds_the_map_and_the_originals(path, written):
    content = json.loads(written(path, ".json").read_text())
    assert (content["simulated"], content["job"]["part"], content["map"]["coverage"]) == (
        True,
        HOSTILE,
        7 / 8,
    )
    assert content["map"]["cells"][1] == ["pass", "pass", "pass", "untapped"]
    assert [each["area_mm2"] for each in content["indications"]] == [200]
    assert content["taps"][6]["spot_verdict"] == "unsure"


def test_the_png_shows_defects_and_passes_in_proportion(path, written):
    pixels = np.array(Image.open(written(path, ".PNG")).convert("RGB"))
    defect, passed = ((pixels == PALETTE[state]).all(-1).sum() for state in (DEFECT, PASS))
    assert defect / passed == pytest.approx(2 / 5, rel=0.05)


@pytest.mark.parametrize(
    ("rows", "result"),
    [
        ([".."], "No defect found"),
        ([". "], "No defect found, but not all was passed"),
        ([".s"], "No defect found, but not all was passed"),
        ([".?"], "No defect found, but not all was passed"),
        ([".~"], "Like sound material, but too few known defects have tested that"),
        (["??"], "Nothing decided: every verdict is unsure"),
        (["  "], "Nothing inspected"),
    ],
)
def test_the_result_is_clean_only_if_every_cell_passed(tmp_path, written, rows, result):
    path = write_log(tmp_path / "job.db", rows)
    assert json.loads(written(path, ".json").read_text())["result"] == result
    assert "SIMULATED" not in written(path, ".html").read_text()


@pytest.mark.parametrize("positions", [[None] * 3, [(0, 0), (5, 0), (10, 0)]])
def test_a_file_or_position_that_gave_only_retaps_clouds_the_result(positions):
    def report_of(*verdicts):
        survey = Survey(Job(rig="recordings", ended=True))
        for seq, (place, verdict) in enumerate(verdicts, 1):
            x_mm, y_mm = positions[place] or (None, None)
            spot = None if verdict == "retap" else verdict
            entry = Entry(f"{place}.wav", 0, verdict, x_mm=x_mm, y_mm=y_mm, spot_verdict=spot, seq=seq)
            survey.add([entry._replace(latency_ms=1.0)])
        return Report(None, survey)

    settled = (0, "retap"), (0, "pass"), (1, "pass"), (1, "retap")
    assert report_of(*settled).result[0] == "pass"
    report = report_of(*settled, (2, "retap"))
    assert (report.result[0], report.unmapped) == ("unsure", [(5, "retap")])


def test_a_check_that_fails_after_the_taps_clouds_the_result(tmp_path, written):
    with Log(write_log(tmp_path / "job.db", [".."])) as log:
        log.add_event(Event("check", 1, verdict="failed"))
    assert "but a reference check failed" in written(log.path, ".html").read_text()


@pytest.mark.parametrize(
    ("order", "clean", "listed"),
    [
        ("1 failed 2", [False, True], [["failed"], ["failed"]]),
        ("1 ok 2 failed", [True, False], [["ok"], ["ok", "failed"]]),
        ("1 2 failed", [False, False], [["failed"], ["failed"]]),
        ("1 ok failed", [False], [["ok", "failed"]]),
        ("1 other", [True], [[]]),
    ],
)
def test_a_check_between_jobs_speaks_for_the_taps_since_the_last(tmp_path, order, clean, listed):
    with Log(tmp_path / "job.db", record=True) as log:
        for word in order.split():
            if word.isdigit():
                log.end_job(add_job(log, [".."]).id, "")
            else:
                judge = log.add_judge(JudgeInfo("other", "model", "00", {})) if word == "other" else 1
                log.add_event(Event("check", None, judge=judge, verdict="ok" if word == "ok" else "failed"))
        reports = [Report(log, Survey.read(log, job.id)) for job in log.jobs()]
        assert [report.result[0] == "pass" for report in reports] == clean
        assert [[check.verdict for check in report.checks] for report in reports] == listed
        assert [bool(report.warnings) for report in reports] == ["failed" in each for each in listed]


def test_a_failed_check_clouds_a_job_although_its_reference_was_tested_in_between(tmp_path):
    card = {"example": [0.5, -0.5]}
    with Log(tmp_path / "job.db", record=True) as log:
        add_tap(log, log.start_job(Job()).id, ".", card=card)
        tested = log.add_judge(JudgeInfo("skin", "reference", "cd" * 32, card))
        log.add_event(Event("check", None, judge=tested, verdict="failed"))
        assert "check failed" in Report(log, Survey.read(log)).result[1]


def test_warnings_and_what_can_be_missed_come_before_the_details(tmp_path, cli, written):
    with Log(tmp_path / "job.db", record=True) as log:
        add_tap(log, log.start_job(Job()).id, ".", card=CARD | {"describe": [["Note", "One specimen."]]})
    html = written(log.path, ".html").read_text()
    places = [
        html.index(text) for text in ("No defect found", "One specimen.", "cavity, disbond", "Overrules")
    ]
    assert places == sorted(places)
    assert "Warning: model.tflite: One specimen." in cli("report", log.path, "--out", tmp_path / "a.json")[1]
    assert "cavity, disbond" in json.loads((tmp_path / "a.json").read_text())["can_miss"][-1]


@pytest.mark.parametrize("simulated", [False, True])
def test_a_simulated_model_on_a_real_part_is_a_warning(tmp_path, simulated):
    with Log(tmp_path / "job.db", record=True) as log:
        add_tap(log, log.start_job(Job(simulated=simulated)).id, "?", card=CARD | {"simulated": True})
        assert ("only simulated taps" in Report(log, Survey.read(log)).warnings[-1]) != simulated


def test_every_file_is_named_with_its_final_verdict_and_who_decided(tmp_path, written):
    def said():
        content = json.loads(written(log.path, ".json").read_text())
        return content["result"], [tuple(each.values())[:4] for each in content["files"]]

    with Log(tmp_path / "job.db", record=True) as log:
        job = log.start_job(Job(rig="recordings")).id
        judge = log.add_judge(JudgeInfo("model.tflite", "model", "00", CARD))
        for source, verdict in zip("aabcd", ("pass", "unsure", "pass", "retap", "retap"), strict=True):
            spot = {} if verdict == "retap" else {"spot_verdict": verdict, "spot_label": "sound"}
            log.add_tap(Entry(f"{source}.wav", 0, verdict, latency_ms=1, job=job, judge=judge, **spot))
        log.add_event(Event("ignored", job, "It is text.", label="notes.txt"))
        assert said()[0] == "No defect found, but not all files were judged"
        log.end_job(job, "")
        assert said()[0] == "No defect found, but not all was passed"
        assert said()[1][0] == ("a.wav", "unsure", "", "instrument")
        overrule(log, job, 2, "pass")
        overrule(log, job, 4, "pass")
        for tap, text, cause in ((5, "", "why"), (3, "no", "has a verdict")):
            with pytest.raises(DataError, match=cause):
                overrule(log, job, tap, "aside", text=text)
        overrule(log, job, 5, "aside", text="a door slammed")
    assert said() == (
        "No defect found in what was not set aside",
        [
            ("a.wav", "pass", "sound", "both"),
            ("b.wav", "pass", "sound", "instrument"),
            ("c.wav", "pass", "sound", "inspector"),
            ("d.wav", "aside", "", "inspector"),
        ],
    )
    html = written(log.path, ".html").read_text()
    assert all(text in html for text in ("b.wav", "notes.txt", "a door slammed", "inspector alone: 2"))
    assert "c.wav" in html.partition("Overrules and confirmations")[2]


def test_defects_that_the_map_does_not_show_are_listed(tmp_path, written):
    with Log(tmp_path / "job.db", record=True) as log:
        add_job(log, ["#."])
        add_tap(log, 1, ".", (5, 5))
        add_tap(log, 1, "D")
    html = written(tmp_path / "job.db", ".html").read_text()
    assert "Defects found" in html and "like disbond" in html
    assert "replaced by a later tap" in html and "like cavity" in html


def test_a_job_without_positions_has_a_report_but_no_picture(tmp_path, cli, written):
    with Log(tmp_path / "job.db", record=True) as log:
        add_job(log, ["."])
        add_tap(log, log.start_job(Job()).id, "#")
    assert "Spots: 1 defect" in written(tmp_path / "job.db", ".html").read_text()
    assert "no grid or positions" in cli("report", tmp_path / "job.db", "--out", tmp_path / "map.png")[2]
    assert written(tmp_path / "job.db", ".png", "--job", 1).exists()


def test_known_defects_are_compared_with_the_indications(path, written):
    known = path.with_name("known.csv")
    known.write_text("label,x_mm,y_mm,width_mm,height_mm\nslot,20,5,25,10\nhole,5,15,4,4\n")
    found = json.loads(written(path, ".json", "--outlines", known).read_text())["known_defects"]
    assert [(each["indications"], round(each["area_error"], 2)) for each in found] == [([1], -0.2), ([], -1)]
    assert "Not found" in written(path, ".html", "--outlines", known).read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "job.pdf"], ".html, .csv"),
        (["--out", "job.html", "--job", 9], "no job 9"),
        (["--out", "known.csv", "--outlines", "known.csv"], "is an input"),
        ([], "--out"),
    ],
)
def test_a_bad_request_writes_nothing(path, cli, monkeypatch, options, cause):
    monkeypatch.chdir(path.parent)
    code, _, error = cli("report", path, *options)
    assert code != 0 and cause in error
    assert [file.name for file in path.parent.iterdir()] == ["job.db"]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".PNG"])
def test_a_report_replaces_an_earlier_one_but_no_table_reference_or_image(path, cli, written, suffix):
    out = written(path, suffix)
    assert cli("report", path, "--out", out)[0] == 0
    if suffix == ".PNG":
        Image.new("L", (8, 8)).save(out)
    else:
        out.write_text("file,label\na.wav,sound\n" if suffix == ".csv" else '{"version":1,"name":"flap"}')
    mine = out.read_bytes()
    code, _, error = cli("report", path, "--out", out)
    assert (code, out.read_bytes()) == (1, mine) and "must be kept" in error


def test_one_parts_result_does_not_pass_for_the_whole_log(path, cli):
    with Log(path, record=True) as log:
        add_job(log, [".."], part="Rudder\x1b[2J")
    others = "This is only Job 2 (Rudder?[2J). --job N gives another: Job 1 (=1+1"
    assert others in cli("report", path, "--out", path.with_suffix(".html"))[1]
    assert others in cli("report", path, "--data", path.parent / "data")[2]
    assert "--job N" not in cli("report", path, "--job", 2, "--out", path.with_suffix(".html"))[1]


def test_a_log_whose_name_is_not_utf_8_gets_its_report(path):
    named = path.rename(path.with_name("Pr\udcfcfung.db"))
    write_report(named, None, out := path.with_suffix(".html"))
    assert "Pr?fung.db" in out.read_text()


def test_the_map_and_html_report_that_end_a_scan_import_nothing_heavy(path):
    script = (
        "import pathlib, sys, tapedge.report.terminal, tapedge.report.write as write;"
        "log = pathlib.Path(sys.argv[1]); write.write_report(log, None, log.with_suffix('.html'));"
        "print([name for name in ('scipy', 'matplotlib', 'flask', 'onnx') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[]\n"


@settings(max_examples=30)
@given(st.lists(st.tuples(COORDINATE, COORDINATE), min_size=1, max_size=6))
def test_no_position_hides_a_defect_or_breaks_the_report(positions):
    survey = Survey(Job())
    survey.add(
        (
            Entry("a.wav", 0, "defect", x_mm=x_mm, y_mm=y_mm, spot_verdict="defect", seq=seq)
            for seq, (x_mm, y_mm) in enumerate(positions, 1)
        )
    )
    report = Report(None, survey)
    assert report.result[0] == "defect"
    assert report.unmapped or report.chart.indications
    assert report.chart is None or "<image" in render("map.html", report=report, heat=False)
