"""Columns, labels and bad input."""

import gzip

import openpyxl
import pyarrow as pa
import pytest

from nli_dist.io.readers.formats.base import CHUNK_ROWS, MAX_ROW, MAX_TEXT
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from nli_dist.labels import BINARY, NLI
from tests.support.reading import HEAD, column, labelled, refuses, table

PAIR = '{"premise": "a", "hypothesis": "b", "label": "neutral"}'


def test_unlabelled_rows_are_dropped_and_counted_on_each_pass(reader):
    pairs = reader(labelled("-", " Neutral ", "-1", "", "-1.0", "C") + "p,,-\n")
    assert column(pairs) == column(pairs) == ["neutral", "contradiction"]
    assert (pairs.unlabelled, pairs.bad) == (5, 0)


def test_a_chunk_with_no_labels_yields_no_table(reader):
    assert [len(part) for part in reader(labelled(*["-"] * CHUNK_ROWS, "e"))] == [1]


def test_integers_mean_what_the_metadata_or_else_the_setting_says(reader):
    options = {"labels": ["c", "e", "n"]}
    assert column(reader(table([0, 2, -1, None], list(NLI)), options=options)) == ["entailment", "contradiction"]
    assert column(reader(table([0.0, 2.0, float("nan")]), options=options)) == ["contradiction", "neutral"]
    assert column(reader(labelled("1.0", "0"), options=options)) == ["entailment", "contradiction"]
    refuses(reader(labelled(0, 3), options=options), "row 3", "3 is outside 0 to 2")


def test_bare_integers_are_refused_even_when_bad_rows_are_skipped(reader):
    pairs = reader(labelled("-", 1, 0), options={"skip_bad_rows": True}, allowed=NLI)
    refuses(pairs, "a.csv, row 3", "bare number", "data.labels=[", "--labels")


def test_numbers_can_be_the_names(reader):
    assert column(reader(labelled(1, -1, 2), options={"labels": [-1, 1, 2]})) == ["1", "-1", "2"]
    assert column(reader(labelled(1, 0), allowed=["0", "1"])) == ["1", "0"]


def test_any_label_set_is_read(reader):
    assert column(reader(labelled("Supports", "REFUTES", "neutral"))) == ["supports", "refutes", "neutral"]
    assert column(reader(table([True, False]))) == ["true", "false"]
    assert column(reader(labelled("e", "n", "other"), options={"labels": ["e", "n", "other"]}))[2] == "other"
    refuses(reader(labelled(*(f"l{i}" for i in range(200)))), "row 102", "more than 100", "--label-column")


@pytest.mark.parametrize("run", [1, CHUNK_ROWS])
def test_a_stray_label_is_found_before_the_labels_that_show_it_up(reader, run):
    content = labelled("entailmnt", *["entailment"] * run, "neutral")
    refuses(reader(content), "a.csv, row 2", "'entailmnt'", "data.labels=[a,b,c] (--labels a,b,c)")
    pairs = reader(content, options={"skip_bad_rows": True})
    assert (set(column(pairs)), pairs.bad) == ({"entailment", "neutral"}, 1)


def test_labels_must_be_the_models_or_merge_with_them(reader):
    assert column(reader(labelled("not_entailment"), allowed=NLI)) == ["non-entailment"]
    assert column(reader(labelled("n", "c"), allowed=BINARY)) == ["neutral", "contradiction"]
    refuses(reader(labelled("yes", "neutral"), allowed=["yes", "no"]), "row 3", "'neutral'", "model's labels are yes")
    refuses(reader(labelled("maybe"), options={"labels": ["yes", "no"]}), "row 2", "'maybe'", "data.labels")
    refuses(reader(labelled("e", "n", 7)), "row 4", "unknown label '7'")


def test_scitails_neutral_is_not_entailment(reader):
    assert column(reader(labelled("neutral", "entails"), allowed=NLI)) == ["non-entailment", "entailment"]
    assert column(reader(labelled("neutral", "entailment"), "scitail_1.0_test.csv"))[0] == "non-entailment"
    assert column(reader(labelled("neutral", "entailment")))[0] == "neutral"
    assert column(reader(labelled("neutral", "entails"), allowed=["entailment", "neutral"]))[0] == "neutral"
    assert column(reader(labelled("neutral", *["entails"] * CHUNK_ROWS, "contradicts")))[0] == "neutral"


def test_without_labels_every_row_stays(reader):
    assert column(reader("premise,hypothesis,label\na,b,-\nc,d,5\n", labelled=False), "premise") == ["a", "c"]


def test_named_columns_and_slices(reader):
    columns = {"premise": "q", "hypothesis": "A", "label": "y"}
    pairs = reader(
        "Q,A,label,y,Genre,heuristic\na,b,7,e, news,overlap\n", options={"columns": columns}, slices=["genre"]
    )
    assert pa.concat_tables(pairs).drop_columns("id").to_pylist() == [
        {"premise": "a", "hypothesis": "b", "label": "entailment", "slice:genre": "news", "slice:heuristic": "overlap"}
    ]
    refuses(reader(labelled("e"), slices=["genre"]), "no column 'genre' to slice by", "'premise'")
    refuses(reader(labelled("e"), options={"columns": {"label": "y"}}), "no column 'y' for the label")
    refuses(reader(labelled("e"), options={"columns": {"id": "k"}}, labelled=False), "no column 'k'", "--id-column")
    refuses(reader(labelled("e"), options={"columns": {"premise": "hypothesis"}}), "both premise and hypothesis")


def test_files_that_differ_in_optional_columns_give_one_schema(tmp_path):
    (tmp_path / "a.csv").write_text("id,premise,hypothesis,heuristic\nx,a,b,overlap\n")
    (tmp_path / "b.csv").write_text("hypothesis,premise\nd,c\n")
    rows = pa.concat_tables(PairReader(resolve(str(tmp_path)), labelled=False)).to_pylist()
    assert rows[1] == {"premise": "c", "hypothesis": "d", "id": "2", "slice:heuristic": ""}


def test_a_stray_comma_cannot_hide_in_an_empty_last_column(reader):
    refuses(reader(HEAD + "a,b,\nc, and d,e,\nf,g,\n", labelled=False), "row 3", "this row has 4")


def test_other_encodings_are_read_when_named(reader):
    for encoding in ("cp1252", "utf-16", "utf-16-le"):
        content = (HEAD + "a,b,e\ncafé,b,e\n").encode(encoding)
        assert column(reader(content, options={"encoding": encoding}), "premise") == ["a", "café"]
        refuses(reader(content), "row 1" if encoding == "utf-16" else "row 3", "data.encoding=NAME (--encoding NAME)")
    refuses(reader(labelled("e").encode("utf-16-le")), "data.encoding")
    refuses(reader(f"[{PAIR}]".replace("b", "é", 1).encode("cp1252"), "a.json"), "a.json", "data.encoding")


@pytest.mark.parametrize(
    ("name", "bad", "cause"),
    [
        ("a.csv", " ,b,neutral", "the premise is empty"),
        ("a.csv", "a,,neutral", "the hypothesis is empty"),
        ("a.csv", "a, and b,c,neutral", "the header has 3 cells and this row has 4"),
        ("a.csv", "a,b", "this row has 2"),
        ("a.csv", '"a,b,neutral', "does not close"),
        ("a.csv", '"a" b,c,neutral', "does not close"),
        pytest.param("a.csv", f'"{"a" * (MAX_TEXT + 1)}",b,neutral', "the limit is 1,000,000", id="long"),
        ("a.jsonl", PAIR[:-5], "not valid JSON"),
        ("a.jsonl", "[1, 2]", "expected an object"),
        pytest.param("a.jsonl", "[" * 5000, "cannot be read", id="deep"),
        ("a.jsonl", PAIR.replace('"a"', '["a"]'), "'premise' holds a list"),
        ("a.jsonl", PAIR.replace('"a"', "NaN"), "the premise is empty"),
        ("a.jsonl", PAIR.replace('"a"', r'"\ud83d"'), "surrogate"),
    ],
)
def test_a_bad_row_is_named_or_skipped_alone(reader, name, bad, cause):
    start, end = (HEAD + "a,b,e\n", 'a",b,neutral\n') if name == "a.csv" else (f"{PAIR}\n\n", PAIR)
    content = f"{start}{bad}\n{end}"
    refuses(reader(content, name), f"{name}, row 3: ", cause, "data.skip_bad_rows=true (--skip-bad-rows)")
    pairs = reader(content, name, {"skip_bad_rows": True})
    assert (len(column(pairs)), pairs.bad) == (2, 1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.jsonl", " \n\n", "is empty"),
        ("a.csv", HEAD, "has no rows"),
        ("a.json", "[]", "has no rows"),
        ("a.csv", labelled("-", "-"), "has no labelled rows"),
        ("a.tsv", "a\tb\tneutral\n", "has no header"),
        ("a.csv", "Title\npremise;text;label\n", "no hypothesis column; its columns are 'premise', 'text', 'label'"),
        ("a.csv", "premise,hypothesis\na,b\n", "data.columns.label=NAME (--label-column NAME)"),
        ("a.csv", "premise,Premise ,hypothesis,label\n", "2 columns named 'premise'"),
        ("a.json", f"[{PAIR}, {PAIR[:20]}", "row 2: not valid JSON"),
        ("a.json", f'{{\n"data": [{PAIR}]\n}}', "one array of objects"),
        ("a.parquet", "PAR1 and no more", "may be damaged"),
        ("a.arrow", "not arrow", "may be damaged"),
        ("a.csv.gz", gzip.compress(labelled("e").encode(), mtime=0)[:-10], "may be damaged"),
        ("a.csv.gz", labelled("e"), "Not a gzipped file"),
        ("a.xlsx", labelled("e"), "cannot be read as an xlsx workbook"),
        ("a.zip", "PK", "not supported"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(reader, name, content, cause):
    refuses(reader(content, name), name, cause)


def test_a_set_of_bad_rows_says_why_it_is_empty(reader):
    refuses(reader(HEAD + ",b,e\n", options={"skip_bad_rows": True}), "no usable rows (1 bad", "row 2", "is empty")


@pytest.mark.parametrize(("name", "start"), [("a.csv", HEAD), ("a.jsonl", PAIR + "\n"), ("a.json", f"[{PAIR},")])
def test_an_endless_row_is_refused(reader, name, start):
    refuses(reader(start + " " * (MAX_ROW + 200_000), name), "row 2", "longer than the limit")


def test_a_parquet_column_must_hold_text(reader):
    refuses(reader(table(["e"]).set_column(0, "premise", pa.array([["a"]]))), "'premise' holds list", "not text")
    refuses(reader(table(["e", "e"]).set_column(0, "premise", pa.array(["a", None]))), "row 2", "premise is empty")


def test_workbook_errors(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for row in (["premise", "hypothesis", "label"], [], ["#NAME?", "b", "e"]):
        book.active.append(row)
    book.save(path)
    refuses(PairReader(resolve(str(path))), "a.xlsx, row 3", "#NAME?")
    book.copy_worksheet(book.active).title = "dev"
    book.save(path)
    refuses(PairReader(resolve(str(path))), "several sheets: 'Sheet', 'dev'")
