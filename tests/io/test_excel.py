"""A workbook is read as its sheet shows it, and nothing in it is left out unnoticed."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from nli_dist.io.readers.filtered_copy import Copy
from nli_dist.io.storage import Location
from tests.support.reading import column, refuses

HEADER = ["premise", "hypothesis", "label"]


def workbook(rows, formats=None, header=HEADER):
    book = openpyxl.Workbook()
    for row in [header, *rows]:
        book.active.append(row)
    for cell, code in (formats or {}).items():
        book.active[cell].number_format = code
    return book


def saved(book, old=b"", new=b""):
    whole = io.BytesIO()
    book.save(whole)
    return replaced(whole.getvalue(), old, new)


def replaced(content, old, new):
    """A workbook's bytes, with a change to its XML that openpyxl cannot make."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            target.writestr(
                name, source.read(name).replace(b" />", b"/>").replace(b"<v></v>", b"<v/>").replace(old, new)
            )
    return changed.getvalue()


SHOWN = [
    (42, "00000", "00042"),
    (1.1, "0.00", "1.10"),
    (0.15, "0%", "15%"),
    (2.5, "0", "3"),
    (1234567.891, "#,##0.00", "1,234,567.89"),
    (-1234, '"$"#,##0_);[Red]("$"#,##0)', "($1,234)"),
    (9.5, "#,##0.00\\ [$€-1]", "9.50 €"),
    (0, '0;-0;"none"', "none"),
    (12345, "0.00E+00", "1.23E+04"),
    (1.5, "# ?/?", "1 1/2"),
    (5551234, "[<=9999999]###-####;(###) ###-####", "555-1234"),
    (7, '"No. "000', "No. 007"),
    ("x", '"ID-"@', "ID-x"),
    (" x ", "0_);(0);0;_(@_)", " x "),
    (date(2024, 3, 5), "dd/mm/yyyy", "05/03/2024"),
    (date(2024, 3, 5), "[$-409]mmmm d, yyyy;@", "March 5, 2024"),
    (datetime(2024, 3, 5, 14, 7), "yyyy-mm-dd hh:mm", "2024-03-05 14:07"),
    (time(14, 7), "h:mm AM/PM", "2:07 PM"),
    (timedelta(hours=30, minutes=5), "[h]:mm", "30:05"),
    (0.1 + 0.7, "General", "0.8"),
    (0.00001, "General", "0.00001"),
    (123456789012345, "General", "123456789012345"),
    (True, "General", "TRUE"),
]


def test_cells_are_read_as_they_are_shown(reader):
    formats = {f"B{row}": code for row, (_, code, _) in enumerate(SHOWN, 2)}
    content = saved(workbook([["p", value, "e"] for value, _, _ in SHOWN], formats))
    pairs = reader(content, "a.xlsx", {"columns": {"id": "hypothesis"}})
    assert column(pairs, "hypothesis") == [shown for _, _, shown in SHOWN]
    assert column(pairs, "id") == [f'"{shown}"' for _, _, shown in SHOWN]
    assert pairs.notices == []
    assert column(reader(content, "a.xlsx", run_format=2), "hypothesis")[:3] == ["42", "1.1", "0.15"]


def test_dates_counted_from_1904_are_the_same_dates(reader):
    book = workbook([["p", date(2024, 3, 5), "e"]], {"B2": "d mmm yyyy"})
    book.epoch = CALENDAR_MAC_1904
    assert column(reader(saved(book), "a.xlsx"), "hypothesis") == ["5 Mar 2024"]


@pytest.mark.parametrize("code", ["mm-dd-yy", "[$-407]d. mmmm yyyy", "[$-411]ge.m.d", "[$-F800]dddd, mmmm dd, yyyy"])
def test_a_date_whose_look_depends_on_the_region_is_read_as_iso_text_with_a_notice(reader, code):
    pairs = reader(saved(workbook([["p", date(2024, 3, 5), "e"]], {"B2": code})), "a.xlsx")
    assert column(pairs, "hypothesis") == ["2024-03-05"]
    assert "column 'hypothesis'" in pairs.notices[0] and "'2024-03-05' in row 2" in pairs.notices[0]


@pytest.mark.parametrize("style", [b'numFmtId="31"', b'numFmtId="164"'])
def test_a_hidden_number_or_an_unknown_built_in_format_gets_a_notice(reader, style):
    content = saved(workbook([["p", 45356, "e"]], {"B2": ";;;"}), b'<xf numFmtId="164"', b"<xf " + style)
    pairs = reader(content, "a.xlsx")
    assert column(pairs, "hypothesis") == ["45356"]
    assert "the stored values are read" in pairs.notices[0]


def test_weights_and_numbered_labels_are_the_stored_numbers(reader):
    formats = {"C2": '0;(0);"-"', "C3": "0%", "C4": '"yes";;"no"', "D2": "0%", "D3": "#,##0", "D4": "0"}
    book = workbook([["p", "h", 0, 0.25], ["p", "h", 1, 1000], ["p", "h", 1, 0.5]], formats, [*HEADER, "w"])
    pairs = reader(saved(book), "a.xlsx", {"labels": ["no", "yes"], "columns": {"weight": "w"}}, keep=["w"])
    assert column(pairs) == ["no", "yes", "yes"]
    assert column(pairs, "weight") == [0.25, 1000, 0.5]
    assert column(pairs, "keep:w") == ['"25%"', '"1,000"', '"1"']


@pytest.mark.parametrize("stored", [b"<v/>", b"", b"<v>0</v>"])
@pytest.mark.parametrize("place", range(3))
def test_a_formula_without_its_value_is_refused_at_its_first_row(reader, stored, place):
    row = ["=A2" if i == place else cell for i, cell in enumerate("phe")]
    content = saved(workbook([[*"phe"]] * 200 + [row] * 400), b"<v/>", stored)
    refuses(reader(content, "a.xlsx", {"skip_bad_rows": True}), "row 202", f"{HEADER[place]!r} is a formula")


def test_formulas_that_have_values_or_are_not_read_do_no_harm(reader):
    book = workbook([["p", "h", "=0", "=A2"], ["p", "h", "=1"]], header=[*HEADER, "note"])
    assert column(reader(saved(book), "a.xlsx", labelled=False), "premise") == ["p", "p"]
    content = replaced(saved(book, b"<f>0</f><v/>", b"<f>0</f><v>0</v>"), b"<f>1</f><v/>", b"<f>1</f><v>1</v>")
    assert column(reader(content, "a.xlsx", {"labels": ["no", "yes"]})) == ["no", "yes"]
    empty_text = saved(workbook([["p", "h", '=""'], [*"phe"]]), b'<c r="C2">', b'<c r="C2" t="str">')
    assert column(reader(empty_text, "a.xlsx")) == ["entailment"]


def test_a_released_run_keeps_taking_such_formulas_for_empty_cells(reader):
    pairs = reader(saved(workbook([[*"phe"], ["p", "h", "=C2"]])), "a.xlsx", run_format=2)
    assert (column(pairs), pairs.unlabelled) == (["entailment"], 1)


def test_a_cell_merged_over_rows_is_in_each_of_them_and_in_a_copy(reader, tmp_path):
    book = workbook([["p", "h1", "e"], [None, "h2"], [None, "h3", "c"], ["q", "h4"]])
    book.active.merge_cells("A2:A4")
    book.active.merge_cells("C2:C3")
    pairs = reader(saved(book), "a.xlsx")
    assert (column(pairs, "premise"), column(pairs)) == ([*"ppp"], ["entailment", "entailment", "contradiction"])
    Copy(pairs.files()).write(Location.of(tmp_path / "copy.xlsx"), {(0, 2)})
    copied = reader((tmp_path / "copy.xlsx").read_bytes(), "b.xlsx")
    assert (column(copied, "premise"), column(copied)) == ([*"pp"], ["entailment", "contradiction"])


def test_other_sheets_are_named_and_one_with_more_pairs_is_refused(reader):
    pair = ["A man runs.", "He moves.", "yes"]
    book = workbook([pair])
    book.create_sheet("Empty")
    book.create_sheet("Key").append(["yes", "It follows.", "Ask if unsure."])
    hidden = book.create_sheet("Old")
    hidden.sheet_state = "hidden"
    for row in (HEADER, pair, pair):
        hidden.append(row)
    pairs = reader(saved(book), "a.xlsx")
    assert (column(pairs), pairs.notices) == (["yes"], ["the sheet 'Sheet' is read, and these are not: 'Key', 'Old'."])
    more = book.create_sheet("More")
    for _ in range(3):
        more.append(pair)
    refuses(reader(saved(book), "a.xlsx"), "the sheet 'More' seems to hold pairs")
    assert column(reader(saved(book), "a.xlsx", run_format=2)) == ["yes"]


def test_a_pair_above_the_header_is_refused(reader):
    refuses(reader(saved(workbook([HEADER, [*"phe"]], header=[*"phe"])), "a.xlsx"), "row 1", "above the header")
