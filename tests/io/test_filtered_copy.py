"""A clean file is the user's own, less the dropped rows. Here those are repeats."""

import gzip
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import nli_dist
from tests.support.tiny import read_lines

ROWS = [
    {"Evidence": f"Fact {n} é.", "Claim": f"=SUM({n})", "label": ("Entails", "NEUTRAL")[n % 2], "more": [n]}
    for n in (0, 1, 0, 2, 1, 3)
]
KEPT = [0, 1, 3, 5]
JSON = [json.dumps(row, separators=(" , ", ":")) for row in ROWS]
TEXTS = {  # each is a list of its parts, of which those marked * are dropped
    "a.csv": [
        "\ufeffMy title\r\n\r\nEvidence;Claim;label;note\r\n",
        '"Two\nlines; é";b;Entails;007\r\n',
        '*"Two\nlines; é";B;entailment;"x\r\ny"\r\n',
        "\r\nc;=d;-;\r\n",
        "c;=d;NEUTRAL;1.50",
    ],
    "a.tsv": ["premise\thypothesis\tlabel\n", '"Go\tb\tneutral\n', '*"Go\tb\tneutral\n', 'c"\td\tentailment\n'],
    "a.txt.gz": [f"{'*' * (n not in KEPT)}{line}\n" for n, line in enumerate(JSON)],
    "a.json": ["[\n", JSON[0], f",\n{JSON[1]}", f"*,\n{JSON[2]}", f",\n{JSON[3]}", "\n]\n"],
}


def cleaned(data, out, **settings):
    return Path(nli_dist.curate(data, out=out, **settings)["clean"]["file"])


@pytest.mark.parametrize(("name", "encoding"), [*((name, "utf-8") for name in TEXTS), ("a.tsv", "utf-16")])
def test_a_text_file_keeps_its_bytes(tmp_path, name, encoding):
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    (tmp_path / name).write_bytes(
        before := pack("".join(part.removeprefix("*") for part in TEXTS[name]).encode(encoding))
    )
    clean = cleaned(tmp_path / name, tmp_path / "out", reading={"encoding": encoding})
    assert clean.name == name.replace("a", "clean", 1) and (tmp_path / name).read_bytes() == before
    assert unpack(clean.read_bytes()) == "".join(part for part in TEXTS[name] if part[0] != "*").encode(encoding)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_columnar_file_keeps_its_types_and_metadata(tmp_path, suffix):
    write, read = (
        (pq.write_table, pq.read_table) if suffix == "parquet" else (pa.feather.write_feather, pa.feather.read_table)
    )
    table = pa.Table.from_pylist(ROWS).replace_schema_metadata({"mine": "yes"})
    write(table.set_column(2, "label", table["label"].dictionary_encode()), tmp_path / f"a.{suffix}")
    found, before = read(cleaned(tmp_path / f"a.{suffix}", tmp_path / "out")), read(tmp_path / f"a.{suffix}")
    assert found.to_pylist() == [ROWS[n] for n in KEPT] and found.schema.equals(before.schema, check_metadata=True)


def test_in_a_workbook_text_stays_text_and_other_sheets_stay(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("pairs")
    for cells in (["A title"], [], list(ROWS[0]), *([*list(row.values())[:3], 0.5] for row in ROWS)):
        sheet.append(cells)
    for row in sheet.iter_rows(min_row=4):
        row[1].data_type, row[3].number_format = "s", "0%"
    book.save(tmp_path / "a.xlsx")
    found = openpyxl.load_workbook(cleaned(tmp_path / "a.xlsx", tmp_path / "out"))
    assert found.worksheets[0]["A1"].value == "Read me" and found["pairs"]["A1"].value == "A title"
    cells = [(row[1].value, row[1].data_type, row[3].number_format) for row in found["pairs"].iter_rows(min_row=4)]
    assert cells == [(ROWS[n]["Claim"], "s", "0%") for n in KEPT]


def test_several_files_are_joined_only_if_their_columns_agree(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/1.csv").write_text("premise,hypothesis,label\na,b,neutral")
    (tmp_path / "set/2.csv").write_text("premise,hypothesis,label\na,b,neutral\nc,d,entailment\n")
    assert (
        cleaned(tmp_path / "set", tmp_path / "out").read_text()
        == "premise,hypothesis,label\na,b,neutral\nc,d,entailment\n"
    )
    (tmp_path / "set/3.csv").write_text("hypothesis,premise,label\ne,f,neutral\n")
    with pytest.raises(nli_dist.InputError, match="cannot be joined"):
        cleaned(tmp_path / "set", tmp_path / "out")


def test_a_table_in_memory_becomes_a_file_with_all_its_columns(tmp_path):
    assert read_lines(cleaned(pd.DataFrame(ROWS), tmp_path)) == [ROWS[n] for n in KEPT]
