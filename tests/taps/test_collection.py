from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support.recordings import write_wav
from tapedge.errors import DataError
from tapedge.rig.simulator_data import panels, recordings
from tapedge.taps.collection import add_recordings
from tapedge.taps.table import read_table

TAPS = list(recordings(panels(1, ["gfrp"]), 1))


def test_adding_keeps_what_a_spreadsheet_saved(tmp_path):
    write_wav(tmp_path / "old.wav", TAPS[0].samples, 48_000)
    (tmp_path / "Labels.csv").write_text("File;Label;x_mm;y_mm;Weather\nold.wav;sound;1,500;2;rain\n")
    table = add_recordings(tmp_path, TAPS[1:3])
    assert [(row.label, row.position) for row in read_table(tmp_path)] == [
        ("sound", (1.5, 2)),
        *((tap.label, tap.position) for tap in TAPS[1:3]),
    ]
    assert "rain" in table.read_text()


def test_a_tap_added_again_is_relabelled_and_a_namesake_is_kept(tmp_path):
    add_recordings(tmp_path, TAPS[:1])
    add_recordings(tmp_path, [replace(TAPS[0], label="void"), replace(TAPS[1], where=TAPS[0].where)])
    assert [row.label for row in read_table(tmp_path)] == ["void", TAPS[1].label]


def test_taps_before_an_interruption_are_listed(tmp_path):
    def interrupted():
        yield TAPS[0]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        add_recordings(tmp_path, interrupted())
    assert len(read_table(tmp_path)) == 1


def test_class_folders_are_not_hidden_by_a_new_table(tmp_path):
    write_wav(tmp_path / "sound" / "1.wav", TAPS[0].samples, 48_000)
    with pytest.raises(DataError, match="would hide them"):
        add_recordings(tmp_path, TAPS)
    write_wav(tmp_path / "void" / "deep" / "1.wav", TAPS[1].samples, 48_000)
    before = [(row.file, row.label) for row in read_table(tmp_path)]
    *kept, new = read_table(add_recordings(tmp_path, TAPS[2:3]))
    assert ([(row.file, row.label) for row in kept], new.position) == (before, TAPS[2].position)


def test_accents_get_the_mark_that_excel_needs(tmp_path):
    assert add_recordings(tmp_path, TAPS[:1]).read_bytes().startswith(b"file,")
    table = add_recordings(tmp_path, [replace(TAPS[1], label="lösé")])
    assert table.read_bytes().startswith(b"\xef\xbb\xbffile,") and read_table(tmp_path)[1].label == "lösé"


def test_a_table_that_someone_edited_is_kept_beside_the_new_one(tmp_path):
    taps = list(recordings(panels(1, ["gfrp"]), per_class=3, classes=["sound"]))
    add_recordings(tmp_path, taps[:1])
    table = add_recordings(tmp_path, taps[1:2])
    assert not list(tmp_path.glob("*.bak"))
    table.write_bytes(edited := b"Left flap, second visit\r\n" + table.read_bytes())
    add_recordings(tmp_path, taps[2:])
    assert [kept.read_bytes() for kept in tmp_path.glob("*.bak")] == [edited]
    assert len(read_table(table)) == 3


def test_commands_that_share_a_folder_keep_each_others_rows(tmp_path):
    taps = list(recordings(panels(1, ["gfrp"]), per_class=24, classes=["sound"]))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda tap: add_recordings(tmp_path, [tap]), taps))
    assert len(read_table(tmp_path)) == len(list(tmp_path.glob("*.wav"))) == 24


def test_a_folder_that_a_kill_left_without_its_table_is_taken_up(tmp_path):
    add_recordings(tmp_path, TAPS[:2]).unlink()
    assert len(read_table(add_recordings(tmp_path, TAPS))) == len(list(tmp_path.glob("*.wav"))) == len(TAPS)
