import os
import unicodedata
from pathlib import Path

import pytest
from openpyxl import Workbook

from tapedge.errors import DataError
from tapedge.taps.table import read_table

CLEAN = "file,label,specimen,x_mm,y_mm\nbon état/a.wav,sound,P1,1.5,2\nb.wav,fêlé,P2,-3,40.25\nc.wav,,P2,,\n"
SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5").replace("40.25", "40,25")


@pytest.fixture
def table(tmp_path):
    (tmp_path / "bon état").mkdir()
    for name in ("bon état/a.wav", "b.wav", "c.wav", "d.png"):
        (tmp_path / name).touch()

    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (SEMICOLONS, "cp1252"),
        ("sep=;\n" + SEMICOLONS, "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("Taps, March\n\n,,,,\n" + CLEAN.replace("\nb", "\n,,,,\n\nb"), "utf-8"),
        (CLEAN.replace("file,label,specimen,x_mm", ' FILE ,"Label", Specimen,X (mm)'), "utf-8"),
        (CLEAN.replace("bon état/a.wav", ".\\BON ÉTAT\\A.WAV"), "utf-8"),
        (unicodedata.normalize("NFD", CLEAN), "utf-8"),
        (CLEAN.replace("\n", ",,\n").replace("c.wav", CLEAN.partition("\n")[0] + "\nc.wav"), "utf-8"),
    ],
)
def test_tables_as_people_save_them(table, tmp_path, text, encoding):
    assert [
        (row.file, row.label, row.specimen, row.position) for row in read_table(table(text, encoding))
    ] == [
        (tmp_path / "bon état/a.wav", "sound", "P1", (1.5, 2)),
        (tmp_path / "b.wav", "fêlé", "P2", (-3, 40.25)),
        (tmp_path / "c.wav", "", "P2", None),
    ]


def test_names_that_differ_in_case_are_one(table):
    rows = read_table(table("file,label,specimen\nb.wav,Sound,p 1\nc.wav,SOUND ,P  1\n"))
    assert {(row.label, row.specimen) for row in rows} == {("Sound", "p 1")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,class\nb.wav,sound\n", "header row with file, label"),
        ("März;;\nDatei;Klasse;x\nb.wav;a;1,5\n", "row 2, 'Datei;Klasse;x', lacks file and label"),
        ("Flange test, March, hall 2\nfile,class\nb.wav,a\n", "row 2, 'file,class', lacks label"),
        ("file,label\n", "lists no recordings"),
        ("PK\x03\x04\0\0", "not a text table"),
        ("file,label,Label\nb.wav,a,b\n", "two columns named label"),
        ("Title\nfile,label\nb.wav,a\n\nnone.wav,a\n", r"row 5: .*none.wav does not exist"),
        ("file,label\n,a\n", "row 2: it names no file"),
        ("file,label\n" + "x" * 300 + ",a\n", "row 2: .*(cannot be opened|does not exist)"),
        ("file,label,x_mm,y_mm\nb.wav,a,1,5,2,5\n", "row 2 has more cells"),
        ('file,label,x_mm,y_mm\nb.wav,a,"1,234",2\n', "row 2: x_mm '1,234' is ambiguous"),
        ("file;label;x_mm;y_mm\nb.wav;a;1,5;1.200\n", "y_mm '1.200' is ambiguous; write 1200 or 1,200"),
        ("file;label;x_mm;y_mm\nb.wav;a;1.020.5;1\n", "x_mm must be a plain number"),
        ("file,label,x_mm,y_mm\nb.wav,a,1,nan\n", "row 2: y_mm must be a plain number"),
        ('file,label\nb.wav,"a\nc.wav,b\n', "row 2 .*quote"),
        ("file,label,simulated\nb.wav,a,perhaps\n", "row 2: simulated must be yes or no"),
        ("file,label\nb.wav,a\nc.wav,a\nd.png,b\n", "mixes recordings and images, as at .*row 4"),
    ],
)
def test_what_cannot_be_used_is_named_by_row(table, text, message):
    with pytest.raises(DataError, match=message):
        read_table(table(text))


@pytest.mark.parametrize("cell", ["1.020,5", "1,020.5", "1\N{NO-BREAK SPACE}020,5", "1020,5 mm", "1020.5MM"])
def test_a_number_may_keep_its_cell_format(table, cell):
    assert read_table(table(f"file;label;x_mm;y_mm\nb.wav;a;{cell};-{cell}\n"))[0].position == (
        1020.5,
        -1020.5,
    )


def test_a_folder_gives_its_table_or_else_its_classes(table, tmp_path):
    assert [(row.file.name, row.label) for row in read_table(tmp_path)] == [
        ("b.wav", ""),
        ("c.wav", ""),
        ("a.wav", "bon état"),
    ]
    table(CLEAN)
    assert [row.specimen for row in read_table(tmp_path)] == ["P1", "P2", "P2"]


def test_folders_are_searched_past_what_macos_leaves(tmp_path):
    for name in ("a b/1.WAV", "a b/._1.WAV", ".DS_Store", "__MACOSX/2.wav", "notes.txt", "no/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a b/loop").symlink_to(tmp_path)
    assert [row.file for row in read_table(tmp_path)] == [tmp_path / "a b/1.WAV"]
    with pytest.raises(DataError, match="lists no recordings"):
        read_table(tmp_path / "no")


def test_a_locked_folder_is_not_passed_over_in_silence(table, tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if Path(path).name in ("bon état", "lost+found"):  # No permission stops root, who may run the tests.
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(DataError, match="bon état: Permission denied"):
        read_table(tmp_path)
    (tmp_path / "bon état").rename(tmp_path / "lost+found")
    assert len(read_table(tmp_path)) == 2


def test_one_axis_makes_a_line_but_a_gap_in_two_is_an_error(table):
    for text in ("file,label,x_mm\nb.wav,a,12\nc.wav,a,\n", "file,label,x_mm,y_mm\nb.wav,a,12,\nc.wav,a,,\n"):
        assert [row.position for row in read_table(table(text))] == [(12, 0), None]
    with pytest.raises(DataError, match="row 2: y_mm must be a plain number"):
        read_table(table("file,label,x_mm,y_mm\nb.wav,a,12,\nc.wav,a,1,2\n"))


def test_a_workbook_gives_the_rows_of_all_its_tables(table, tmp_path, capsys):
    book = Workbook()
    book.active.append(["Read me first"])
    for name, rows in {
        "May": [
            ["bon état/a.wav", "sound", 7, 1.234, 2, None, "a note in the margin"],
            ["b.wav", None, None, 3, 4],
        ],
        "June": [["c.wav", "fêlé", "P2"]],
    }.items():
        sheet = book.create_sheet(name)
        for row in (["Taps"], [], ["File", "Label", "Specimen", "X (mm)", "Y (mm)"], *rows):
            sheet.append(row)
    for area in ("A1:E1", "B4:B5", "C4:C5"):
        book["May"].merge_cells(area)
    book.save(tmp_path / "Labels.xlsx")
    rows = read_table(tmp_path)
    assert [(row.file.name, row.label, row.specimen, row.position) for row in rows] == [
        ("a.wav", "sound", "7", (1.234, 2)),
        ("b.wav", "sound", "7", (3, 4)),
        ("c.wav", "fêlé", "P2", None),
    ]
    assert rows[2].where.endswith("sheet 'June' row 4") and "the sheet 'Sheet'" in capsys.readouterr().err


def test_a_short_table_in_utf_8_is_not_taken_for_windows_text(table):
    text = "file,label,x_mm,y_mm\nb.wav,void,1020.5,40\nc.wav,disbond,60,\N{MINUS SIGN}4.25\n"
    assert read_table(table(text))[1].position == (60, -4.25)


@pytest.mark.parametrize(
    "text", ["file;label;start_s\nb.wav;a;12.125", 'file,label,start_s\nb.wav,a,"12,125"']
)
def test_a_time_has_no_thousands(table, text):
    assert read_table(table(text))[0].start_s == 12.125


def test_rows_with_no_label_are_named(table, capsys):
    read_table(table("file,label\nbon état/a.wav,sound\nb.wav,\nc.wav,\n"))
    assert capsys.readouterr().err.endswith("row 3 has no label. The same for 1 more: c.wav.\n")


def test_whole_numbers_may_have_an_exponent(table, tmp_path):
    (tmp_path / "a.npy").touch()
    (row,) = read_table(table(f"file,label,row,rate_hz\na.npy,sound,{31:.18e},1.00E+06\n"))
    assert (row.index, row.rate_hz) == (31, 1_000_000)
