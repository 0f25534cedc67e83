"""Ids, kept columns, weights, nested fields and files without a header."""

import json
from datetime import date

import openpyxl
import pyarrow as pa
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import load_rows
from nli_dist.io.cache import Cache
from nli_dist.io.readers.columns import user_values
from nli_dist.io.readers.formats.base import CHUNK_ROWS
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from tests.support.reading import HEAD, column, jsonl, labelled, refuses, table

PAIR = {"premise": "p", "hypothesis": "h", "label": "e"}
WEIGHTED = {"columns": {"weight": "w"}}


def own(reader, name="id"):
    return [row[name] for row in user_values(pa.concat_tables(reader))]


@pytest.mark.parametrize("labelled", [True, False])
def test_ids_and_kept_values_come_back_as_written(reader, labelled):
    pairs = reader('pairID,premise,hypothesis,label\n007,"a ""é""",b,E\n', keep=["premise", "label"], labelled=labelled)
    assert user_values(pa.concat_tables(pairs)) == [{"id": "007", "premise": 'a "é"', "label": "E"}]
    values = [7, "7", None, 1.5, True, [1, 0.25, "a"], {"a": {"b": 2.0}}, 2**70]
    rows = [PAIR | {"id": value, "x": value} for value in [*values, float("nan")]]
    for name, content in [("a.jsonl", jsonl(rows)), ("a.json", json.dumps(rows))]:
        pairs = reader(content, name, keep=["x"], labelled=labelled)
        assert repr(own(pairs)) == repr(own(pairs, "x")) == repr([*values, None])
    typed = {"key": pa.array([3, None], pa.int32()), "day": [date(2024, 2, 1), None], "x": [[float("nan")], [0.5]]}
    content = pa.table(table(["e", "c"]).to_pydict() | typed)
    pairs = reader(content, options={"columns": {"id": "key"}}, keep=["day", "x"], labelled=labelled)
    expected = [{"id": 3, "day": "2024-02-01", "x": [None]}, {"id": None, "day": None, "x": [0.5]}]
    assert user_values(pa.concat_tables(pairs)) == expected


def test_without_an_id_column_the_id_leads_back_to_the_row(tmp_path):
    many = "p,h,e\n" * CHUNK_ROWS
    (tmp_path / "a.csv").write_text(f'Title\n{HEAD}p,h,-\n\n"two\nlines",h,e\nshort\n,h,e\n{many}short\np,h,e\nshort\n')
    (tmp_path / "b.jsonl").write_text("{broken\n" + jsonl([PAIR, [], PAIR]))
    pairs = PairReader(resolve(tmp_path), ReadOptions(skip_bad_rows=True))
    end = 4 + CHUNK_ROWS
    assert own(pairs) == [2, *range(5, end + 1), end + 2, end + 5, end + 7]


def test_a_guessed_column_never_makes_a_labelled_file_fail(reader):
    assert own(reader("id,ID,premise,hypothesis,label\na,b,p,h,e\n")) == [1]
    assert own(reader("premise,hypothesis,label,id\np,h,e,a\np,h,c\n")) == ["a", ""]
    odd = {"id": ["\ud83d"], "heuristic": {"a": 1}, "labels": [1], "context": {"b": 2}}
    assert own(reader(jsonl([PAIR | odd]), "a.jsonl")) == [["\ufffd"]]
    assert own(reader(pa.Table.from_pylist([PAIR | odd | {"id": b"\xff"}]))) == ["\\xff"]


def test_a_named_column_must_be_there(reader):
    refuses(reader(labelled("e"), options={"columns": {"id": "k"}}), "no column 'k' for the id")
    refuses(reader(labelled("e"), keep=["k"]), "no column 'k' to keep", "'premise'")
    refuses(reader(labelled("e"), options=WEIGHTED), "no column 'w' for the weight", "data.columns.weight")


def test_kept_columns_reach_the_cache(reader, tmp_path):
    source, cache = reader(labelled("-", "E")).source, Cache.at(str(tmp_path / "cache"))
    assert user_values(load_rows(source, ReadOptions(), cache).shards.read(0)) == [{"id": 2}]
    assert user_values(load_rows(source, ReadOptions(), cache, keep=["label"]).shards.read(0)) == [
        {"id": 2, "label": "E"}
    ]


def weighted(*weights):
    return "premise;hypothesis;label;w\n" + "".join(f"p;h;e;{weight}\n" for weight in weights)


def test_weights(reader):
    (part,) = reader(weighted(" 2", ".5", "0", "+1e3", "3."), options=WEIGHTED)
    assert part["weight"].equals(pa.chunked_array([[2, 0.5, 0, 1000, 3]], pa.float32()))
    assert column(reader(table(["e"]).append_column("w", [[0.25]]), options=WEIGHTED), "weight") == [0.25]
    assert "weight" not in next(iter(reader(weighted(1).replace(";w", ";weight")))).column_names
    refuses(reader(weighted(0, "0.0"), options=WEIGHTED), "every weight in 'w' is 0")


@pytest.mark.parametrize("cell", ["", "0,5", "-1", "nan", "inf", "1e39", "1e999", "50%", "high"])
def test_an_unusable_weight_makes_a_bad_row(reader, cell):
    refuses(reader(weighted(1, cell), options=WEIGHTED), "row 3", repr(cell) if cell else "is empty", "decimal point")
    assert column(reader(weighted(1, cell), options=WEIGHTED | {"skip_bad_rows": True}), "weight") == [1]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
def test_nested_fields(reader, name):
    def read(rows, columns, **arguments):
        content = {"a.jsonl": jsonl, "a.json": json.dumps, "a.parquet": pa.Table.from_pylist}[name](rows)
        return reader(content, name, {"columns": columns, "labels": ["no", "yes"]}, **arguments)

    meta = {"key": 7, "trust": 0.5, "more": {"genre": "news"}}
    rows = [
        {"text": {"a": "p", "b": "h"}, "labels": labels, "meta": meta} for labels in ({"score": 4.5, "binary": 1}, None)
    ]
    columns = {"premise": "text.a", "hypothesis": "Text.B", "label": "labels.binary", "id": "meta.key"}
    (part,) = read(rows, columns | {"weight": "meta.trust"}, slices=["meta.more.genre"], keep=["meta.more", "meta"])
    assert [values[0] for values in part.to_pydict().values()][:6] == ["p", "h", "yes", "7", 0.5, "news"]
    assert user_values(part) == [{"id": 7, "meta.more": {"genre": "news"}, "meta": meta}]
    assert column(read([rows[0] | {"labels.binary": 0}], columns)) == ["no"]
    assert "skip" not in refuses(
        read(rows, columns | {"label": None}), "'labels.score', 'labels.binary'", "--label-column"
    )
    refuses(read(rows, columns | {"label": "labels.bin"}), "no column 'labels.bin'", "'labels.binary'")


@pytest.mark.parametrize(
    "content",
    [
        "Iron, tin, and zinc.\tTin.\tentailment\nOne, two, three\tFour\tcontradiction\n",
        '\ufeff"Iron, tin, and zinc.",Tin.,entailment\r\n\r\n"One, two, three",Four,contradiction\r\n',
        "Iron, tin, and zinc.;Tin.;entailment\nOne, two, three;Four;contradiction\n",
        '"Iron, tin, and zinc."|"Tin."|"entailment"\n"One, two, three"|"Four"|"contradiction"\n',
    ],
)
def test_a_file_without_a_header(reader, content):
    refuses(reader(content), "has no header", "starts with 'Iron, tin, and zinc.', 'Tin.', 'entailment'", "--no-header")
    assert pa.concat_tables(reader(content, options={"header": False})).to_pylist() == [
        {"premise": "Iron, tin, and zinc.", "hypothesis": "Tin.", "label": "entailment", "id": "1"},
        {"premise": "One, two, three", "hypothesis": "Four", "label": "contradiction", "id": "2"},
    ]


def test_numbered_columns_can_be_named(reader, tmp_path):
    options = {"header": False, "columns": {"id": 1, "label": 2, "premise": 3, "hypothesis": 4}}
    expected = [{"premise": "p", "hypothesis": "h", "label": "contradiction", "id": '"07"'}]
    assert pa.concat_tables(reader("07,c,p,h\n", options=options)).to_pylist() == expected
    book = openpyxl.Workbook()
    book.active.append(["07", "c", "p", "h"])
    book.save(tmp_path / "a.xlsx")
    assert (
        pa.concat_tables(PairReader(resolve(tmp_path / "a.xlsx"), ReadOptions.parse(options))).to_pylist() == expected
    )
    assert column(reader("p,h\n", options={"header": False}, labelled=False), "hypothesis") == ["h"]
    assert column(reader(jsonl([PAIR]), "a.jsonl", {"header": False})) == ["entailment"]


def test_an_id_or_a_label_is_not_taken_for_the_premise(reader):
    content, options = "c1,A cat sat.,It sat.\nc2,A dog ran.,It slept.\n", {"header": False}
    refuses(reader(content, options=options, labelled=False), "column 1", "'c1', 'c2'", "--premise-column NUMBER")
    pairs = reader(content, options=options | {"columns": {"premise": 2, "hypothesis": 3}}, labelled=False)
    assert column(pairs, "premise") == ["A cat sat.", "A dog ran."]


def test_a_header_is_not_taken_for_data(reader):
    refuses(reader(labelled("e"), options={"header": False}), "seems to have a header", "--no-header")
    list(pairs := reader("q,a,verdict\n" + "p,h,yes\np,h,no\n" * 20, options={"header": False}))
    assert "only the first row has the label 'verdict'" in pairs.notices[0]


def test_an_unrelated_heuristic_column_is_not_a_slice(reader, tmp_path):
    content = "premise,hypothesis,label,heuristic\n" + "".join(f"p,h,e,{i}\n" for i in range(500))
    rows = load_rows(reader(content).source, ReadOptions(), Cache.at(str(tmp_path / "cache")))
    assert (len(rows), rows.shards.read(0).column_names) == (500, ["premise", "hypothesis", "label", "id"])
