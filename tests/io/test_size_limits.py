"""Small files that stand for a great deal of data are read in bounded memory, or refused quickly."""

import gzip
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.data import rows
from nli_dist.io.cache import Cache
from nli_dist.io.readers.formats.base import MAX_TEXT
from nli_dist.io.sizes import cut, row_bytes
from tests.support.reading import HEAD, column, labelled, refuses

CAPPED = """
import json, resource, sys, time
from nli_dist.config.read_options import ReadOptions
from nli_dist.io.cache import Cache
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.data.rows import load_rows
from nli_dist.io.readers.sources import resolve
from nli_dist.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (1000 << 20, 1000 << 20))
for how, path in json.loads(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 15, resource.RLIM_INFINITY))
    try:
        source = resolve(path)
        print(sum(map(len, PairReader(source))) if how == "stream" else len(load_rows(source, ReadOptions(), Cache.at("cache"))))
    except InputError as error:
        print(error)
"""


def copies(length, count=8192):
    premises = pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), ["a" * length])
    return pa.table({"premise": premises, "hypothesis": ["h"] * count, "label": ["entailment"] * count})


def write_repeatedly(writer, part, times):
    with writer:
        writer.write_table(pa.concat_tables([part] * times))


def workbook(path, strings, sheet):
    """A workbook with this XML for its shared strings and its rows."""
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", entry)
    parts["xl/sharedStrings.xml"] = f"<sst {space}>{''.join(f'<si><t>{text}</t></si>' for text in strings)}</sst>"
    cells = ("".join(f'<c t="s"><v>{i}</v></c>' for i in row) for row in sheet)
    body = "".join(f"<row>{row}</row>" for row in cells)
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet {space}><sheetData>{body}</sheetData></worksheet>"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)


@pytest.mark.slow
def test_small_files_that_stand_for_gigabytes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_text = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    pq.write_table(copies(150_000), "within.parquet", **as_text)
    pq.write_table(copies(MAX_TEXT), "at.parquet", **as_text)
    pq.write_table(copies(2 * MAX_TEXT), "past.parquet", **as_text)
    pq.write_table(copies(2 * MAX_TEXT), "coded.parquet", compression="zstd")
    nested = copies(1).append_column("id", pa.StructArray.from_arrays([copies(70 * MAX_TEXT)[0].chunk(0)], ["a"]))
    pq.write_table(nested, "id.parquet", **as_text)
    plain = copies(MAX_TEXT, 30).cast(pa.schema(dict.fromkeys(HEAD.strip().split(","), pa.string())))
    write_repeatedly(pq.ParquetWriter("plain.parquet", plain.schema, use_dictionary=False, **as_text), plain, 10)
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY", "data_page_size": 1 << 30}
    write_repeatedly(pq.ParquetWriter("delta.parquet", plain.schema, **delta, **as_text), plain, 30)
    write_repeatedly(pa.ipc.new_stream("coded.arrow", copies(1).schema), copies(2 * MAX_TEXT), 1)
    packed, big = pa.ipc.IpcWriteOptions(compression="zstd"), pa.concat_tables([plain] * 10).combine_chunks()
    write_repeatedly(pa.ipc.new_file("packed.feather", plain.schema, options=packed), big, 1)
    names = ["premise", "hypothesis", "label", "entailment"]
    workbook("shared.xlsx", [*names, "a" * MAX_TEXT], [[0, 1, 2], *[[4, 1, 3]] * 8192])
    workbook("wide.xlsx", [*names, "a" * MAX_TEXT], [[0, 1, 2], [4] * 8192])
    workbook("strings.xlsx", [*names, "a" * 40_000_000], [[0, 1, 2]])
    endless = gzip.compress(b"a" * 10_000_000) * 200
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(HEAD.encode()) + endless)
    (tmp_path / "a.arrow.gz").write_bytes(endless)
    (tmp_path / "cells.csv.gz").write_bytes(
        gzip.compress(HEAD.encode()) + gzip.compress(b"a," * 2_000_000 + b"\n") * 60
    )
    (tmp_path / "deep.json").write_text("[" * 100_000 + "]" * 100_000)
    (tmp_path / "wide.csv").write_text((",".join(f"c{i}" for i in range(10_000)) + "\n") * 200)
    (tmp_path / "wider.csv").write_text("a," * 5_000_000)
    cases = [
        ("stream", "within.parquet", "8192"),
        ("cache", "at.parquet", "1,000 times its stored size"),
        ("stream", "past.parquet", "row 1: the premise has 2,000,000 characters"),
        ("stream", "coded.parquet", "row 1: the premise has 2,000,000 characters"),
        ("stream", "id.parquet", "longer than the limit"),
        ("stream", "plain.parquet", "the column 'premise' unpacks to more than 256 MB"),
        ("stream", "delta.parquet", "900"),
        ("stream", "coded.arrow", "row 1: the premise has 2,000,000 characters"),
        ("stream", "packed.feather", "a record batch unpacks to more than 256 MB"),
        ("cache", "shared.xlsx", "1,000 times its stored size"),
        ("stream", "wide.xlsx", "row 2: the row is longer than the limit"),
        ("stream", "strings.xlsx", "the workbook unpacks to more than 32 MB"),
        ("stream", "line.csv.gz", "row 2: the row is longer than the limit"),
        ("stream", "a.arrow.gz", "the file unpacks to more than 256 MB"),
        ("stream", "cells.csv.gz", "row 2: the header has 3 cells"),
        ("stream", "deep.json", "nested too deeply"),
        ("stream", "wide.csv", "has no header"),
        ("stream", "wider.csv", "more columns than the limit of 100,000"),
    ]
    monkeypatch.setenv(
        "ARROW_DEFAULT_MEMORY_POOL", "system"
    )  # the other pools reserve a gigabyte that they never touch
    command = [sys.executable, "-u", "-c", CAPPED, json.dumps([case[:2] for case in cases])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    for (_, name, expected), line in zip(cases, done.stdout.splitlines(), strict=True):
        assert line == expected if expected.isdigit() else expected in line, (name, line)


def test_a_wide_file_with_usual_names_is_read(reader):
    assert column(reader("x," * 10_000 + HEAD + "1," * 10_000 + "p,h,c\n")) == ["contradiction"]


def test_a_json_array_is_read_across_its_blocks(reader):
    pairs = [{"premise": "é" * (100_000 + i), "hypothesis": 1.50, "label": "e"} for i in range(5)]
    assert column(reader(json.dumps(pairs), "a.json"), "premise") == [pair["premise"] for pair in pairs]
    one = '{"premise": "p", "hypothesis": "h", "label": "e"}'
    for content in (f"[{one} {one}]", f"[{one},]", f"[{one}", f"[{one}] [{one}]"):
        refuses(reader(content, "a.json"), "not valid JSON")


def test_a_row_takes_the_bytes_of_what_it_stands_for():
    texts = pa.array(["ab", None, "é" * 10])
    for values in (
        texts,
        texts.dictionary_encode(),
        texts.cast(pa.string_view()),
        pa.StructArray.from_arrays([texts], ["a"]),
    ):
        assert row_bytes(pa.table({"a": values}).slice(1)).tolist() == [0, 20]
    assert row_bytes(pa.table({"a": [["a"], None, [], ["bc", "d"]]})).tolist() == [9, 0, 0, 19]


def test_tables_are_cut_by_rows_or_by_bytes():
    tables = [pa.table({"a": ["x" * size for size in sizes]}) for sizes in ([1], [1, 1, 1, 9], [], [20, 1, 1])]
    assert [list(map(len, part["a"].to_pylist())) for part in cut(tables, 3, 10)] == [[1, 1, 1], [1, 9], [20], [1, 1]]


def test_shards_have_2048_rows_unless_the_rows_are_huge(reader, tmp_path, monkeypatch):
    source = reader(labelled(*"e-c" * 3000)).source
    assert rows.load_rows(source, ReadOptions(), Cache.at(str(tmp_path / "a"))).shards.sizes == (2048, 2048, 1904)
    monkeypatch.setattr(rows, "SHARD_BYTES", 25_000)
    source = reader(HEAD + f"{'a' * 10_000},h,e\n" * 7).source
    assert rows.load_rows(source, ReadOptions(), Cache.at(str(tmp_path / "b"))).shards.sizes == (3, 3, 1)
