"""Every form of a set gives the same rows."""

import csv
import gzip
import io
import json
import subprocess
import sys
from collections import Counter

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from nli_dist.labels import NLI

HEADER = ["premise", "hypothesis", "label"]
ROWS = [
    ['"Stop, thief', "Someone shouts; loudly.", "entailment"],
    ["NA", "None", "neutral"],
    ["1999", 'He ran off"', "contradiction"],
    ['She said "café".', '"Hello"', "neutral"],
]


def delimited(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue().encode()


def unquoted(rows, header=HEADER):
    return "".join("\t".join(row) + "\n" for row in [header, *rows]).encode()


def objects(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in objects(rows)).encode()


def columnar(rows, write):
    sink = io.BytesIO()
    write(pa.Table.from_pylist(objects(rows)), sink)
    return sink.getvalue()


def feather(table, sink):
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write(table)


def xlsx(rows, above=()):
    book, sink = openpyxl.Workbook(), io.BytesIO()
    book.active.title = "Notes"
    sheet = book.create_sheet()
    for row in [*above, HEADER, *rows]:
        sheet.append(row)
    for cell in (cell for row in sheet for cell in row if isinstance(cell.value, str)):
        cell.data_type = "s"
    book.save(sink)
    return sink.getvalue()


FORMATS = {
    "a.csv": delimited,
    "semicolons.csv": lambda rows: delimited(rows, delimiter=";"),
    "quoted.tsv": lambda rows: delimited(rows, delimiter="\t"),
    "all_quoted.txt": lambda rows: delimited(rows, delimiter="\t", quoting=csv.QUOTE_ALL),
    "unquoted.txt": unquoted,
    "a.jsonl": jsonl,
    "a.json": lambda rows: json.dumps(objects(rows), indent=1).encode(),
    "a.parquet": lambda rows: columnar(rows, pq.write_table),
    "a.feather": lambda rows: columnar(rows, feather),
    "a.xlsx": xlsx,
}
UNTIDY = {
    "bom.csv": b"\xef\xbb\xbf" + delimited(ROWS),
    "bom.json": b"\xef\xbb\xbf" + FORMATS["a.json"](ROWS),
    "crlf.tsv": unquoted(ROWS).replace(b"\n", b"\r\n"),
    "cr.csv": delimited(ROWS, lineterminator="\r"),
    "title.csv": b'My "pairs, 2024\n,,\n' + delimited(ROWS),
    "blank_rows.csv": delimited([[], ROWS[0], ["", " ", ""], *ROWS[1:], []]),
    "blank_lines.jsonl": b"\n" + jsonl(ROWS).replace(b"\n", b"\r\n\r\n"),
    "joined.csv": delimited(ROWS[:2]) + b"\xef\xbb\xbf" + delimited(ROWS[2:]),
    "trailing_commas.csv": delimited([[*row, ""] for row in ROWS]),
    "lines.json": jsonl(ROWS),
    "lines.txt": jsonl(ROWS),
    "UPPER.CSV": delimited(ROWS, [" Sentence_A", "SENTENCE B ", "entailment_judgment"]),
    "anli.tsv": unquoted([[p, h, label[0].upper()] for p, h, label in ROWS], ["context", "hypothesis", "label"]),
    "glue.tsv": unquoted(
        [[str(i), p, h, *["neutral"] * (1 + 2 * (i % 3)), label] for i, (p, h, label) in enumerate(ROWS)],
        ["index", "sentence1", "sentence2", "label1", "label2", "label3", "gold_label"],
    ),
    "numbers.jsonl": jsonl(ROWS).replace(b'"1999"', b"1999"),
    "title.xlsx": xlsx([*ROWS[:2], [], [1999, *ROWS[2][1:]], ROWS[3]], above=[["My pairs"], []]),
}


def read(path, content):
    path.write_bytes(content)
    return [[row[name] for name in HEADER] for table in PairReader(resolve(str(path))) for row in table.to_pylist()]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    content = FORMATS[name](ROWS)
    assert read(tmp_path / name, content) == ROWS
    assert read(tmp_path / f"{name}.gz", gzip.compress(content)) == ROWS


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_files_give_the_clean_rows(tmp_path, name):
    assert read(tmp_path / name, UNTIDY[name]) == ROWS


def pairs(exclude):
    awkward = st.sampled_from([c for c in '""",;\t\n\r\\ \u2028' if c not in exclude])
    text = st.text(awkward | st.characters(codec="utf-8", exclude_characters=exclude), min_size=1, max_size=12)
    text = text.filter(str.strip)
    return st.lists(st.tuples(text, text, st.sampled_from(NLI)).map(list), min_size=1, max_size=4)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "unquoted.txt"])
def test_any_text_round_trips(tmp_path, name):
    not_xml = "".join(chr(c) for c in [*range(32), 0xFFFE, 0xFFFF] if chr(c) not in "\t\n")

    @settings(derandomize=True, deadline=None, database=None, max_examples=10 if name == "a.xlsx" else 30)
    @given(pairs(not_xml if name == "a.xlsx" else ""))
    def check(rows):
        assert read(tmp_path / name, FORMATS[name](rows)) == rows

    check()


def test_any_text_round_trips_without_quoting(tmp_path):
    @settings(derandomize=True, deadline=None, database=None, max_examples=60)
    @given(pairs("\t\r\n").filter(lambda rows: not any(c[0] == c[-1] == '"' for row in rows for c in row)))
    @example([['"Go', "b", "neutral"], ['home"', "d", "entailment"]])
    @example([['"Go', 'home"', "neutral"]])
    @example([['"Hello"', '"Yes, hello"', "neutral"]])
    def check(rows):
        assert read(tmp_path / "a.tsv", unquoted(rows)) == rows

    check()


def test_excel_quotes_the_commas_in_a_tsv(tmp_path):
    content = unquoted([['"One, two"', "Three", "neutral"]])
    assert read(tmp_path / "a.txt", content) == [["One, two", "Three", "neutral"]]


def test_a_space_after_each_comma_is_not_text(tmp_path):
    content = b'premise, hypothesis, label\nOne, "Two, three", neutral\n'
    assert read(tmp_path / "a.csv", content) == [["One", "Two, three", "neutral"]]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.parquet", "a.feather"])
def test_long_files_come_in_order_in_bounded_tables(tmp_path, name):
    rows = [[f"p{i}", "h", NLI[i % 3]] for i in range(8200)]
    (tmp_path / name).write_bytes(FORMATS[name](rows))
    tables = list(PairReader(resolve(str(tmp_path / name))))
    assert [len(table) for table in tables] == [8192, 8]
    assert pa.concat_tables(tables).select(HEADER).to_pylist() == objects(rows)


def test_importing_the_reader_loads_no_heavy_library():
    heavy = {"torch", "transformers", "ray", "mlflow", "datasets", "openpyxl", "pandas"}
    code = f"import sys, nli_dist.io.readers.pair_reader; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("name", "expected", "unlabelled"),
    [
        ("snli/train.parquet", (32222, 31923, 32264), 0),
        ("snli/snli_1.0_dev.jsonl.gz", (3329, 3235, 3278), 158),
        ("snli/snli_1.0_test.jsonl.gz", (3368, 3219, 3237), 176),
        ("snli/snli_1.0_test_hard.jsonl.gz", (1058, 1068, 1135), 0),
        ("mnli/train.parquet", (17591, 17737, 17621), 0),
        ("mnli/dev_matched.parquet", 9815, 0),
        ("mnli/dev_mismatched.parquet", 9832, 0),
        ("mnli/hard_matched.parquet", 3249, 0),
        ("mnli/hard_mismatched.parquet", 3214, 0),
        ("hans/heuristics_evaluation_set.txt", 30000, 0),
        ("counterfactual/revised_combined_dev.tsv", 800, 0),
        ("counterfactual/revised_combined_test.tsv", (508, 554, 538), 0),
        ("stress/*antonym_matched*", (0, 0, 1561), 0),
        ("stress/*antonym_mismatched*", (0, 0, 1734), 0),
        ("stress/*quant_hard.txt", 7596, 0),
        ("stress/*gram_swap*", 1000, 0),
    ],
)
def test_public_sets_load_whole(shared, name, expected, unlabelled):
    reader = PairReader(resolve(str(shared / "data" / name)))
    table = pa.concat_tables(reader)
    counts = Counter(table["label"].to_pylist())
    assert (len(table) if isinstance(expected, int) else tuple(counts[label] for label in NLI)) == expected
    repeats_ids = "antonym" in name  # several of its pairs are made from one pair of MultiNLI
    assert reader.unlabelled == unlabelled
    assert [notice.partition(":")[0] for notice in reader.notices] == ["ids are repeated"] * repeats_ids
    if name.startswith("counterfactual"):
        assert not any('""' in premise for premise in table["premise"].to_pylist())
