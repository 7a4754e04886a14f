import csv
import datetime
import zipfile

import numpy as np
import openpyxl
import pytest

from sonograde.adapters.sheets.cells import parse_root
from sonograde.adapters.sheets.pathology import read_cores, read_planes, with_sheet_columns
from sonograde.adapters.sheets.table import write_table
from sonograde.models.errors import InputError

HEADER = "patient,file,gleason,x_mm,y_mm,mri,zone\n"
CLEAN = HEADER + "P1,rf/a.npz,3+4,-1.5,20,high,peripheral\nP2,rf/b.npz,benign,2,12.25,,\n"
EXPECTED = [
    ("P1", "a.npz", "3+4", (-1.5, 20), "high", "peripheral"),
    ("P2", "b.npz", "benign", (2, 12.25), None, None),
]
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".5", ",5").replace(".25", ",25"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal commas": CLEAN.replace("-1.5", '"-1,5"'),
    "capitals": CLEAN.upper(),
    "title and empty rows": "Biopsies, 2024\n\n,,\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "Excel's CSV": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace(",", " , "),
    "headings in words": CLEAN.replace(HEADER, "Patient ID,File,Gleason score,x (mm),y [mm],MRI,Zone\n"),
    "Windows paths": CLEAN.replace("rf/", ".\\RF\\"),
    "other columns": CLEAN.replace("\n", ",notes\n"),
    "a jar's number, and a spacing": CLEAN.replace("\n", ",Core no.,Spacing\n"),
    "units and synonyms": CLEAN.replace("-1.5", "−1.5 mm")
    .replace("high,peripheral", "PI-RADS 5,PZ")
    .replace(",,", ",n/a,-"),
    "header repeated": CLEAN.replace("P2", HEADER + "P2"),
}


@pytest.fixture
def sheet(tmp_path):
    (tmp_path / "rf").mkdir()
    for name in ("rf/a.npz", "rf/b.npz", "mask.png", "deep.toml"):
        (tmp_path / name).touch()

    def write(text, encoding="utf-8"):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return tmp_path / "sheet.csv"

    return write


def meaning(path):
    return [
        (each.patient, each.path.name.lower(), each.pathology.label, each.position_mm, each.mri, each.zone)
        for each in read_cores(path)
    ]


def workbook(path, *pages):
    book = openpyxl.Workbook()
    for rows in pages:
        page = book.create_sheet()
        for row in rows:
            page.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_a_sheet_as_people_keep_it_reads_as_the_clean_one(sheet, form):
    assert meaning(sheet(FORMS[form])) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Fäll-1", "Šimek “É” ß"])
def test_a_sheet_keeps_its_letters_in_each_encoding_that_windows_saves(sheet, encoding, name):
    assert meaning(sheet(CLEAN.replace("P1", name), encoding)) == [(name, *EXPECTED[0][1:]), EXPECTED[1]]


def test_a_workbook_reads_as_the_clean_sheet(sheet, tmp_path):
    rows = [
        ["P1", "rf/a.npz", "3+4", -1.5, 20, "high", "peripheral"],
        ["P2", "rf/b.npz", "benign", 2.0, 12.25],
    ]
    table = [["Biopsies"], [], HEADER.strip().split(","), *rows]
    assert meaning(workbook(tmp_path / "one.xlsx", [["notes"]], table)) == EXPECTED
    with pytest.raises(InputError, match="Put them all on one"):
        read_cores(workbook(tmp_path / "two.xlsx", table, table))


def test_a_score_that_became_a_date_is_named_by_its_row(sheet, tmp_path):
    rows = [["Title"], HEADER.strip().split(","), [], [7, "rf/a.npz", datetime.date(2024, 3, 4), 0, 20]]
    with pytest.raises(InputError, match=r"row 4: `gleason` .* looks like a date"):
        read_cores(workbook(tmp_path / "sheet.xlsx", rows))


def test_all_bad_rows_are_reported_at_once(sheet):
    rows = {
        "P1,rf/a.npz,7,0,20": "ambiguous",
        "P1,rf/c.npz,3+4,0,20": "not found",
        f"P1,{'x' * 300},3+4,0,20": "`file`",
        ",rf/a.npz,3+4,0,20": "`patient` is empty",
        "P1,rf/a.npz,3+4,0": "`y_mm` is empty",
        "P1,rf/a.npz,3+4": "needs either a `target`",
        "P1,rf/a.npz,3+4,inf,20": "not a number",
        "P1,rf/a.npz,3+4,0,2 cm": "not a number of mm",
        "P1,rf/a.npz,3+4,0,20,6": "low, intermediate, high",
        "P1,rf/a.npz,3+4,0,5,20,low,central": "more cells than the header",
        "p 2,rf/b.npz,4+4,0,20": "repeats row 2",
    }
    with pytest.raises(InputError, match=f"{len(rows)} bad rows") as refusal:
        read_cores(sheet(HEADER + "P2,rf/b.npz,3+4,0,20\n" + "\n".join(rows)))
    lines = str(refusal.value).splitlines()
    for number, cause in enumerate(rows.values(), 3):
        assert any(f"row {number}:" in line and cause in line for line in lines), cause


def test_a_split_may_not_divide_a_patient_or_skip_a_row(sheet):
    text = "patient,file,gleason,target,split\n"
    text += "P1,rf/a.npz,3+4,A,Train\np1,rf/a.npz,3+4,B,test\nP2,rf/b.npz,PIN,A,\n"
    with pytest.raises(InputError, match=r"row 3: `split` puts patient.*\n.*row 4: `split` is empty"):
        read_cores(sheet(text))


def test_names_that_share_a_hold_are_one_patient(sheet, caplog):
    text = (
        "patient,file,gleason,x_mm,y_mm,target,split\nA,rf/a.npz,3+4,0,9,,train\nB,rf/b.npz,PIN,0,9,,train\n"
    )
    text += "C,mask.png,PIN,,,T1,train\nD,mask.png,PIN,,,T2,test\nB,rf/a.npz,4+4,0,20,,train\n"
    cores = read_cores(sheet(text))
    assert [
        "".join(each)
        for each in zip(*((core.patient, core.patient_as_written) for core in cores), strict=True)
    ] == ["AACDA", "ABCDB"]
    assert "one file to two patients" in caplog.text
    with pytest.raises(InputError, match=r"row 5: `split` puts patient “D”"):
        read_cores(sheet(text.replace("T2", "t1")))


def test_a_planes_spacing_needs_its_unit(sheet):
    with pytest.raises(InputError, match="unit is not clear"):
        read_planes(sheet("patient,file,mask,Spacing (cm)\nA,rf/a.npz,rf/a.npz,0.02\n"))


def test_a_core_without_its_number_is_the_first(sheet):
    with pytest.raises(InputError, match="repeats row 2"):
        read_cores(sheet("patient,file,gleason,target,Core\nA,rf/a.npz,3+4,T1,\nA,rf/a.npz,PIN,t1,1\n"))


@pytest.mark.parametrize(
    "cells", ['<row r="2000000000"/>', '<row><c r="XFD1"/></row>' * 1500], ids=["long", "wide"]
)
def test_a_small_workbook_cannot_stand_for_endless_cells(tmp_path, cells):
    plain = workbook(tmp_path / "plain.xlsx", [["notes"]])
    with zipfile.ZipFile(plain) as parts, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as changed:
        for name in parts.namelist():
            changed.writestr(name, parts.read(name).replace(b"</sheetData>", f"{cells}</sheetData>".encode()))
    with pytest.raises(InputError, match="over 1,048,576 rows or"):
        read_cores(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    "written", ["D:\\archive\\P17\\rf\\a.npz", "/nowhere/rf/a.npz", "\\\\host\\rf\\mask.png"]
)
def test_a_file_whose_path_only_ends_alike_is_not_found(sheet, written):
    with pytest.raises(InputError, match=r"row 2: .*not found.*--root"):
        read_cores(sheet(HEADER + f"P17,{written},3+4,0,20\n"))


def test_a_moved_archive_is_found_under_the_root_that_is_named(sheet, tmp_path):
    roots = [parse_root(f"d:\\Study={tmp_path}"), parse_root(f"D:/study/old/={tmp_path / 'rf'}")]
    rows = HEADER + "P1,D:\\study\\RF\\a.npz,3+4,0,20\nP2,D:\\study\\old\\b.npz,3+4,0,20\n"
    assert [core.path for core in read_cores(sheet(rows), roots)] == [
        tmp_path / "rf/a.npz",
        tmp_path / "rf/b.npz",
    ]
    with pytest.raises(InputError, match=r"row 4: .*not found"):
        read_cores(sheet(rows + "P3,D:\\study2\\mask.png,3+4,0,20\n"), roots)
    with pytest.raises(InputError, match="OLD=NEW"):
        parse_root(str(tmp_path))


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "no header"),
        (HEADER, "utf-8", "no rows"),
        (CLEAN.replace("gleason", "result"), "utf-8", "no `gleason` column"),
        (CLEAN.replace("zone", "Gleason"), "utf-8", "more than one `gleason`"),
        (CLEAN.replace("high,", 'high,"'), "utf-8", "quote"),
        (CLEAN.replace("zone", "Needle angle (rad)"), "utf-8", "unit is not clear"),
        ("\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + "\0" * 504, "latin-1", "CSV UTF-8"),  # the start of an .xls
        ("PK\x03\x04 and no more", "utf-8", "as xlsx"),
    ],
)
def test_a_sheet_that_cannot_be_read_names_the_cause(sheet, text, encoding, cause):
    with pytest.raises(InputError, match=cause):
        read_cores(sheet(text, encoding))


def test_a_contrast_row_may_have_its_own_site_and_scale(sheet):
    text = "patient;file;mask;site file;spacing_mm;Dynamic range;split\n"
    text += "1;rf/a.npz;mask.png;deep.toml;0,15;38 dB;TEST\n"
    (plane,) = read_planes(sheet(text))
    assert (plane.site.name, plane.spacing_mm, plane.dynamic_range_db, plane.split) == (
        "deep.toml",
        0.15,
        38,
        "test",
    )


def test_written_text_is_never_a_formula_and_reads_back_as_it_was(sheet, tmp_path):
    names = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "'=x", 'O\'Neil, "Jr"', "-7"]
    rows = [
        {"patient": name, "file": "rf/a.npz", "gleason": "3+4", "x_mm": np.float32(-1.5), "y_mm": 9}
        for name in names
    ]
    write_table(tmp_path / "out.csv", [*rows[0], "size_mm"], [row | {"size_mm": np.nan} for row in rows])
    _, *written = csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines())
    assert [row[0][0] for row in written] == [*"'''''O-"]
    assert {tuple(row[3:]) for row in written} == {("-1.5", "9", "")}
    assert [core.patient_as_written for core in read_cores(tmp_path / "out.csv")] == names


AMOUNTS = "patient,file,gleason,x_mm,y_mm,Involvement (%),Cancer (mm)\nP1,rf/a.npz,{},0,20,{},{}\n"


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (("3+4", "25", "4.5"), (25, 4.5)),
        (("3+4", "25 %", "4.5 mm"), (25, 4.5)),
        (("3+4", "<5%", "< 1"), (5, 1)),
        (("3+4", "0.5%", ""), (0.5, None)),
        (("benign", "0", "0"), (0, 0)),
    ],
)
def test_the_amount_of_cancer_is_read_as_pathologists_write_it(sheet, cells, amounts):
    (core,) = read_cores(sheet(AMOUNTS.format(*cells)))
    assert (core.involvement, core.cancer_mm) == amounts


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (("3+4", "0.25", ""), "could be a fraction"),
        (("benign", "", "3"), "contradicts"),
        (("4+4", "0", ""), "contradicts"),
    ],
)
def test_an_amount_of_cancer_that_is_in_doubt_is_refused(sheet, cells, words):
    with pytest.raises(InputError, match=words):
        read_cores(sheet(AMOUNTS.format(*cells)))


def test_pathology_may_be_pending_and_mri_may_be_a_pi_rads_number(sheet):
    cells = ["pending,0,1,1", ",0,2,2", "n/a,0,3,3.0", "ASAP,0,4,4", "3+4 (10% pattern 4),0,5,5"]
    cores = read_cores(sheet(HEADER + "".join(f"P1,rf/a.npz,{each}\n" for each in cells)))
    assert [core.pathology.label for core in cores] == ["pending", "pending", "pending", "ASAP", "3+4"]
    assert [core.mri for core in cores] == ["low", "low", "intermediate", "high", "high"]


def test_an_unlabelled_sheet_needs_no_pathology_and_no_mask(sheet):
    (core,) = read_cores(sheet("patient,file,target\nP1,rf/a.npz,T1\n"), labelled=False)
    (plane,) = read_planes(sheet("patient,file\nP1,rf/a.npz\n"), labelled=False)
    assert (core.pathology.known, plane.mask, plane.target, plane.position_mm) == (False, None, None, None)


def test_every_column_is_carried_into_a_table_as_it_was_written(sheet, tmp_path):
    text = "Patient ID,file,gleason,target,Jar,Score,=note,Jar,,\n"
    text += "P1,rf/a.npz,3+4 (5% pattern 4),T1,007,x,@y,1e3,z\n"
    own = {"patient": "P1", "gleason": "3+4", "score": 0.5}
    write_table(tmp_path / "out.csv", *with_sheet_columns(list(own), [own], read_cores(sheet(text))))
    assert list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines())) == [
        {
            "patient": "P1",
            "gleason": "3+4",
            "score": "0.5",
            "file": "rf/a.npz",
            "target": "T1",
            "sheet_gleason": "3+4 (5% pattern 4)",
            "Jar": "007",
            "sheet_Score": "x",
            "'=note": "'@y",
            "Jar (column 8)": "1e3",
            "column 9": "z",
        }
    ]
