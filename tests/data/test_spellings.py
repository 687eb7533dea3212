"""Files as people save them give the clean file's data, or a message that names the cell."""

import datetime
import gzip
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fedpriv.errors import InputError


def cells(change):
    return lambda rows: [rows[0], *([change(cell) for cell in row] for row in rows[1:])]


def doses(change):
    return lambda rows: [rows[0], *([*row[:2], change(float(row[2])), row[3]] for row in rows[1:])]


ROWS = {
    "header case": lambda rows: [[f"{name.upper()} " for name in rows[0]], *rows[1:]],
    "blank rows": lambda rows: [[], rows[0], [], *rows[1:9], [" "], [""] * 4, *rows[9:], []],
    "title": lambda rows: [["Ward 3; export, final"], [], *rows],
    "padded title": lambda rows: [["Ward 3", "", "", ""], ["Label", "outcome", "", ""], *rows],
    "NA": cells(lambda cell: cell or "NA"),
    "question mark": cells(lambda cell: cell or "?"),
    "null": cells(lambda cell: cell or "NULL"),
    "padding": cells(lambda cell: f" {cell}\xa0"),
    "decomposed accents": cells(lambda cell: unicodedata.normalize("NFD", cell)),
    "capitals": cells(str.upper),
    "column order": lambda rows: [row[::-1] for row in rows],
    "trailing separator": lambda rows: [[*row, ""] for row in rows],
    "row numbers": lambda rows: [[at - 1 if at else "", *row] for at, row in enumerate(rows)],
    "repeated header": lambda rows: [*rows[:30], rows[0], *rows[30:]],
    "thousands commas": doses(lambda dose: f"{dose:,.2f}"),
    "thousands points": doses(lambda dose: f"{dose:,.2f}".translate({44: 46, 46: 44})),
    "thousands spaces": doses(lambda dose: f"{dose:,.2f}".translate({44: 0x202F, 46: 44})),
    "exponents": doses(lambda dose: f"{dose:.6E}"),
    "units": doses(lambda dose: f"{dose} mg"),
    "currency": doses(lambda dose: f"${dose}"),
    "brackets": doses(lambda dose: f"({-dose})" if dose < 0 else f"+{dose}"),
    "minus sign": doses(lambda dose: str(dose).replace("-", "−")),
}
TEXTS = {
    "semicolons with decimal commas": lambda text: text.translate({44: 59, 46: 44}),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces after separators": lambda text: text.replace(",", ", "),
    "sep line": lambda text: "sep=;\r\n" + text.replace(",", ";"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 BE with no mark": lambda text: text.encode("utf-16-be"),
    "UTF-16 LE with no mark": lambda text: text.encode("utf-16-le"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "all at once": lambda text: (
        f"Export\n\n{text}".translate({44: "; ", 46: 44, 10: "\r\n"}).title().encode("utf-16")
    ),
}


@pytest.fixture
def same_as_clean(load, save, patients):
    clean = load(save(patients(), "clean.csv"), label="outcome")

    def check(path, **keys):
        dataset = load(path, label="outcome", **keys)
        assert dataset.sha256 == clean.sha256
        np.testing.assert_array_equal(dataset.records.x, clean.records.x)

    return check


@pytest.mark.parametrize("name", ROWS)
def test_cells_spelled_otherwise(name, same_as_clean, save, patients):
    same_as_clean(save(ROWS[name](patients())))


@pytest.mark.parametrize("name", TEXTS)
def test_text_saved_otherwise(name, same_as_clean, save, patients, as_csv):
    same_as_clean(save(TEXTS[name](as_csv(patients()))))


def test_other_formats(same_as_clean, save, patients, tmp_path):
    frame = pd.read_csv(save(patients()))
    frame.set_axis(range(60, 0, -1)).to_parquet(tmp_path / "a.parquet", index=True)
    frame.astype({"town": "category", "dose": "float32"}).to_parquet(
        tmp_path / "b.parquet", row_group_size=7
    )
    with pd.ExcelWriter(tmp_path / "c.xlsx") as book:
        pd.DataFrame([["outcome", "What became of them"]]).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    for name in ("a.parquet", "b.parquet", "c.xlsx"):
        same_as_clean(tmp_path / name)


def test_stated_spellings(same_as_clean, save, patients, as_csv):
    header, *records = rows = patients()
    same_as_clean(save(records), header=header)
    same_as_clean(save(cells(lambda cell: cell or "-999")(rows)), missing=[-999])
    same_as_clean(save(as_csv(rows).encode("mac-roman")), encoding="mac-roman")


@pytest.mark.parametrize("column", range(4))
def test_any_changed_value_changes_the_digest(column, load, save, patients):
    rows = patients()
    before = load(save(rows), label="outcome").sha256
    rows[1][column] = ["1", "Bern", "1e9", {"ill": "well", "well": "ill"}[rows[1][3]]][column]
    assert load(save(rows), label="outcome").sha256 != before


@pytest.mark.parametrize(
    ("column", "text", "problem"),
    [
        (2, "about 12", "not a finite number"),
        (2, "inf", "not a finite number"),
        (2, "1e999", "not a finite number"),
        (2, "#DIV/0!", "not a finite number"),
        (2, "12,5", "decimal mark"),
        (3, "?", "label missing"),
        (3, "-", "label missing"),
    ],
)
def test_a_bad_cell_is_named(column, text, problem, load, save, patients):
    rows = patients()
    rows[9][column] = text
    with pytest.raises(InputError, match=f"row 12, column '{rows[0][column]}'.*{problem}"):
        load(save([["Title"], [], *rows]), label="outcome")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("50,Köln,1.5", "row 62 has 3 cells .* before column 'outcome'"),
        ("50,Köln,1,5,ill", "row 62 has cells beyond the last column"),
        ('50,Köln,1.5,"ill\n51,Köln,2.5,well', "row 62, has a quotation mark"),
        ("Total,,9000,ill", "row 62, column 'age'.*totals"),
    ],
)
def test_a_bad_row_is_named(line, problem, load, save, patients, as_csv):
    with pytest.raises(InputError, match=problem):
        load(save(as_csv(patients()) + line), label="outcome")


def test_a_mark_that_could_be_either_is_settled_by_evidence_or_refused(load, save):
    def digest(mark, other, **keys):
        rows = "".join(f"{row}{mark}250;{other};{row % 2}\n" for row in range(1, 20))
        return load(save(f"a;b;y\n{rows}"), label="y", **keys).sha256

    with pytest.raises(InputError, match=r"row 2, column 'a'.*'1\.250'.*data\.decimal"):
        digest(".", "7")
    assert digest(".", "7", decimal=",") == digest("", "7")
    assert digest(".", "7", decimal=".") == digest(",", "7", decimal=",") != digest("", "7")
    assert digest(".", "0,5") == digest("", "0.5")


def test_dates(load, save, tmp_path):
    def digest(dates, layout, **keys):
        rows = [["day", "y"], *([f"{date:{layout}}", at % 2] for at, date in enumerate(dates))]
        return load(save(rows), label="y", **keys).sha256

    dates = [datetime.date(2024, 2, day) for day in range(1, 21)]
    layouts = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y")
    # 1 February 2024 is day 45,323 in a spreadsheet.
    serial = load(save([["day", "y"], *([45323 + at, at % 2] for at in range(20))]), label="y")
    assert {digest(dates, layout) for layout in layouts} == {serial.sha256}
    book = openpyxl.Workbook()
    for row in [["day", "y"], *([date, at % 2] for at, date in enumerate(dates))]:
        book.active.append(row)
    book.save(tmp_path / "dates.xlsx")
    assert load(tmp_path / "dates.xlsx", label="y").sha256 == serial.sha256

    with pytest.raises(InputError, match=r"row 2, column 'day'.*data\.date_order"):
        digest(dates[:12], "%d/%m/%Y")
    assert digest(dates[:12], "%d/%m/%Y", date_order="day_first") == digest(dates[:12], "%F")


def test_numeric_labels_go_by_value(load, save):
    labels = ["10", "2.0", "1e1", "2", "-1", "-1"]
    dataset = load(save([["a", "y"], *enumerate(labels)]), label="y")
    assert dataset.class_names == ("-1", "2", "10")
    assert dataset.records.y.tolist() == [2, 1, 2, 1, 0, 0]
    path = save([["a", "y"], *enumerate([*labels, "five"])])
    with pytest.raises(InputError, match=r"row 8, column 'y'.*not a number"):
        load(path, label="y")
    assert "five" in load(path, label="y", categorical=["y"]).class_names


def test_two_sheets_of_data_need_a_choice(load, save, patients, same_as_clean, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "years.xlsx") as book:
        for seed, year in ((1, "2023"), (0, "2024")):
            pd.read_csv(save(patients(seed=seed))).to_excel(book, sheet_name=year, index=False)
    with pytest.raises(InputError, match=r"data\.sheet: .*'2023' and '2024'"):
        load(path, label="outcome")
    same_as_clean(path, sheet="2024")
