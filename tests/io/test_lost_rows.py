"""Inputs from which rows, labels or digits could go missing without a word."""

import gzip
import json
import re
import shlex
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from nli_dist.config.plain_yaml import from_yaml
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import load_rows
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache
from nli_dist.io.readers import pair_reader as reader_module
from nli_dist.io.readers.columns import user_values
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import Source, resolve
from nli_dist.terminal.flags import parse_labels
from tests.support.reading import HEAD, column, jsonl, labelled, refuses, table

PAIR = {"premise": "p", "hypothesis": "h"}
ROW = PAIR | {"label": "entailment"}


@pytest.fixture
def load(tmp_path):
    def load(data, **arguments):
        return load_rows(resolve(data), ReadOptions(), Cache.at(str(tmp_path / ".cache")), **arguments)

    return load


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([-1, 0, 1], {}),
        ([-1, 1], {}),
        ([-1.0, 0.0, 1.0], {"columns": {"label": "label"}}),
        ([-1, 0, 1], {"labels": ["no", "yes"]}),
        ([-1, 0, 1], {"labels": ["c", "n", "e"]}),
        ([-1, 0, 1], {"labels": {0: "no", 1: "yes"}}),
        (range(-1, 8), {}),
        (["-", "+"], {}),
        (["-", 0, "+"], {}),
    ],
)
def test_following_the_advice_on_a_common_marker_loses_no_row(reader, cells, options):
    content = labelled(*[*cells] * 10)
    message = refuses(reader(content, options=options), "--labels")
    flag, recipe = re.search(r"--labels (\S+) \(data.labels: (\{.*\}) in", message).groups()
    keys = parse_labels(shlex.split(flag)[0], "--labels")
    assert list(map(str, from_yaml(f"a: {recipe}".encode(), "recipe")["a"])) == list(keys)
    pairs = reader(content, options={"labels": {key: f"x{key}" for key in keys}})
    assert (len(column(pairs)), len(set(column(pairs))), pairs.unlabelled) == (10 * len(cells), len(cells), 0)


def test_a_marker_is_left_out_where_it_is_rare_or_the_user_says_so(reader):
    rare = labelled(*[0, 1] * 50, -1, -1, -1)
    assert "-1" not in refuses(reader(rare), "bare number").partition("bare number")[2]
    for pairs in (
        reader(rare, options={"labels": ["no", "yes"]}),
        reader(labelled(*[-1, 0, 1] * 3), "b.csv", {"labels": {-1: None, 0: "no", 1: "yes"}}),
    ):
        assert (set(column(pairs)), pairs.unlabelled, pairs.notices) == ({"no", "yes"}, 3, [])
    assert len(column(reader(labelled(*[-1, 0, 1] * 3), options={"labels": ["no", "yes"]}, run_format=2))) == 6


@pytest.mark.parametrize(
    ("content", "options", "cells"),
    [
        (labelled(*["e", "n", "c", ""] * 5), {}, "empty in 5"),
        (labelled(*[0, 1, 2, -1] * 5), {"labels": ["e", "n", "c"]}, "'-1' in 5"),
        (table([0, 1, 0, -1] * 5, ["no", "yes"]), {}, "'-1' in 5"),
    ],
)
def test_a_large_share_of_unlabelled_rows_gets_a_notice(reader, content, options, cells):
    pairs = reader(content, options=options)
    assert len(column(pairs)) == 15
    assert pairs.notices[0].startswith(f"5 of 20 rows have no label and are left out (the label is {cells})")


@pytest.mark.parametrize("form", ["lines", "array", "dicts"])
@pytest.mark.parametrize(
    ("before", "after", "new", "value"),
    [(200, 400, "gold_label", "neutral"), (200, 1, "verdict", "neutral"), (200, 400, "y", 2), (20, 5, "y", "true")],
)
def test_a_label_key_that_changes_is_refused_at_its_first_row(reader, form, before, after, new, value):
    rows = [ROW] * before + [PAIR | {new: value}] * after
    if form == "dicts":
        pairs = PairReader(resolve(rows))
    else:
        pairs = reader(jsonl(rows) if form == "lines" else json.dumps(rows), "a.json", {"skip_bad_rows": True})
    refuses(pairs, f"row {before + 1}: ", "lacks the key 'label'", f"has {new!r}")


@pytest.mark.parametrize(
    ("old", "new"), [("premise", "sentence1"), ("id", "ref"), ("doc", "file"), ("genre", "Genre"), ("note", "Note")]
)
def test_so_is_another_key_that_changes(reader, old, new):
    row = ROW | {"id": 1, "doc": "d", "genre": "g", "note": "n"}
    renamed = {new if key == old else key: value for key, value in row.items()}
    content = jsonl([row] * 200 + [renamed] * 10)
    pairs = reader(content, "a.jsonl", {"columns": {"group": "doc"}}, slices=["genre"], keep=["note"])
    refuses(pairs, "row 201", f"lacks the key {old!r}", f"has {new!r}")


def test_so_is_a_nested_key_that_changes(reader):
    rows = [PAIR | {"gold": {"a": "e"}}] * 200 + [PAIR | {"gold": {"b": "e"}}] * 5
    refuses(reader(jsonl(rows), "a.jsonl", {"columns": {"label": "gold.a"}}), "row 201", "'gold.a'", "'gold.b'")


def test_rows_may_leave_out_an_empty_label_or_kept_column(reader):
    rows = [ROW | {"guess": "neutral", "url": "u"}, PAIR | {"guess": "neutral"}, PAIR | {"note": "later"}] * 150
    pairs = reader(jsonl([*rows, *[ROW | {"book": "b"}] * 3]), "a.jsonl", keep=["url"])
    assert (len(column(pairs)), pairs.unlabelled) == (153, 300)
    assert "lack the key 'url'" in pairs.notices[0]


def test_a_released_run_keeps_taking_a_changed_key_for_no_label(reader):
    pairs = reader(jsonl([ROW] * 200 + [PAIR | {"gold_label": "neutral"}] * 400), "a.jsonl", run_format=2)
    assert (len(column(pairs)), pairs.unlabelled) == (200, 400)


def test_an_id_key_that_starts_late_gets_a_notice(reader):
    pairs = reader(jsonl([ROW] * 200 + [ROW | {"uid": "x"}]), "a.jsonl")
    assert column(pairs, "id")[-1] == "201"
    assert pairs.notices == ["the key 'uid' first appears in row 201, so it is not the id."]


def test_a_set_that_is_taken_for_unlabelled_loses_no_labels(tmp_path, load):
    (tmp_path / "a.jsonl").write_text(jsonl([PAIR] * 200 + [ROW]))
    with pytest.raises(InputError, match="row 201: the key 'label' first appears here"):
        load(tmp_path / "a.jsonl", with_unlabelled=True)
    (tmp_path / "b.csv").write_text(labelled("e"))
    (tmp_path / "c.csv").write_text("premise,hypothesis\np,h\n")
    with pytest.raises(InputError, match=r"b\.csv has a label column, and another file"):
        load(tmp_path / "*.csv", with_unlabelled=True)
    assert load(tmp_path / "*.csv", with_unlabelled=True, run_format=2).label_counts == {"-": 2}


def test_rows_above_the_header_are_refused_or_counted(reader):
    refuses(reader("a,b,yes\n" + labelled("yes", "no")), "row 1", "above the header")
    pairs = reader("Claims\nThe source,The claim,The verdict\n" + labelled("yes", "no"))
    assert (len(column(pairs)), pairs.notices) == (2, ["1 row is skipped as a title above the header."])


def test_text_above_a_json_array_is_named_as_the_fault(reader):
    refuses(reader("// exported\n" + json.dumps([ROW], indent=1), "a.json"), "row 1: not valid JSON")


def test_a_second_arrow_stream_in_one_file_is_refused(reader):
    sink, rows = pa.BufferOutputStream(), pa.Table.from_pylist([ROW])
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    refuses(reader(sink.getvalue().to_pybytes() * 2, "a.arrow"), "has more data after the end")


LONG = ["12345678901234567890.01", "12345678901234567890.02"]
MOMENTS = ["1970-01-01T00:00:00.000000001", "1970-01-01T00:00:00.000000002"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pa.array(map(Decimal, LONG), pa.decimal128(22, 2)), LONG),
        (pa.array([Decimal("1.25"), Decimal("0.10")], pa.decimal128(22, 2)), [1.25, 0.1]),
        (pa.array([2**64 - 1, 2**64 - 2], pa.uint64()), [2**64 - 1, 2**64 - 2]),
        *((pa.array(["é", text]), ["é", text]) for text in ("x", '"', "\\", "\n")),
        (pa.array([0.3, 0.1 + 0.2]), [0.3, 0.30000000000000004]),
        (pa.array([1, 2], pa.timestamp("ns")), MOMENTS),
        (pa.array([1, 2], pa.time64("ns")), ["00:00:00.000000001", "00:00:00.000000002"]),
        (pa.array([b"\xff\x01", b"\xfe\x01"]), ["\\xff\x01", "\\xfe\x01"]),
    ],
)
def test_ids_kept_columns_and_groups_are_exact(reader, values, expected):
    content = pa.Table.from_pylist([ROW] * 2).append_column("ref", values)
    pairs = reader(content, options={"columns": {"id": "ref", "group": "ref"}}, keep=["ref"])
    (found,) = pairs
    assert user_values(found) == [{"id": value, "ref": value} for value in expected]
    assert (len(found["group"].unique()), pairs.notices) == (2, [])


def test_long_numbers_in_json_and_in_memory_are_exact_too(reader):
    lines = "".join(f'{json.dumps(ROW)[:-1]}, "id": {number}}}\n' for number in [*LONG, "1e400", "0.10000000000000001"])
    assert list(map(json.loads, column(reader(lines, "a.jsonl"), "id"))) == [*LONG, "1e400", 0.1]
    assert column(reader(lines, "a.jsonl", run_format=2), "id")[:3] == [*["1.2345678901234567e+19"] * 2, "null"]
    rows = [ROW | {"id": value} for value in [*map(Decimal, LONG), *map(np.datetime64, MOMENTS)]]
    assert list(map(json.loads, column(PairReader(resolve(rows)), "id"))) == [*LONG, *MOMENTS]


def test_repeated_ids_are_counted_however_far_apart_they_stand(reader, monkeypatch):
    monkeypatch.setattr("nli_dist.io.readers.repeated_ids._PART_BYTES_IN_MEMORY", 100)
    pairs = reader("id," + HEAD + "".join(f"r{n},p,h,e\n" for n in [*range(20_000), 7, 7, 19_000]), labelled=False)
    assert len(column(pairs, "id")) == 20_003
    assert "3 rows have the id of an earlier row, such as 'r7'." in pairs.notices[0]


@pytest.mark.parametrize("label", ["neutral", "e", "-"])
def test_no_pass_over_a_repeated_text_goes_past_the_limit(reader, load, monkeypatch, label):
    """These labels make the reader look ahead through the set, or leave every row out."""
    monkeypatch.setattr(reader_module, "FREE_BYTES", 1000)
    texts = pa.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), ["word " * 200])
    source = reader(pa.table({"premise": texts, "hypothesis": texts, "label": [label] * len(texts)})).source
    read, chunks = reader_module.formats.read, []
    monkeypatch.setattr(reader_module.formats, "read", lambda file: (chunks.append(1) or each for each in read(file)))
    with pytest.raises(InputError, match="1,000 times its stored size"):
        load(source.spec)
    assert len(chunks) < 200_000 / 8192 / 4


def test_a_tiny_gzipped_file_of_endless_lines_is_refused(reader):
    refuses(reader(gzip.compress(jsonl([ROW]).encode() + b"\n" * 5_000_000), "a.jsonl.gz"), "over a million lines")


def test_a_warm_cache_gives_what_an_empty_one_does_after_a_renaming(tmp_path, load):
    for name in ("a.jsonl", "a.csv", "scitail.jsonl"):
        (tmp_path / name).write_text(jsonl([ROW, PAIR | {"label": "neutral"}]))
    plain, scitail = load(tmp_path / "a.jsonl"), load(tmp_path / "scitail.jsonl")
    assert "neutral" in plain.label_counts and "non-entailment" in scitail.label_counts
    assert plain.fingerprint != scitail.fingerprint
    assert load(tmp_path / "scitail.jsonl", run_format=2).fingerprint == plain.fingerprint
    with pytest.raises(InputError, match="has no header"):
        load(tmp_path / "a.csv")


def test_a_file_that_is_saved_again_while_it_is_read_does_not_poison_the_cache(tmp_path, load, monkeypatch):
    path, fingerprint = tmp_path / "a.csv", Source.fingerprint
    path.write_text(labelled("e"))
    with monkeypatch.context() as patch:
        patch.setattr(Source, "fingerprint", lambda self: (fingerprint(self), path.write_text(labelled("c", "c")))[0])
        with pytest.raises(InputError, match="changed while it was being read"):
            load(path)
    path.write_text(labelled("e"))
    assert load(path).label_counts == {"entailment": 1}


def test_a_run_of_format_1_has_no_synonyms(reader):
    content = labelled("entailed", "contradiction")
    assert column(reader(content, run_format=1)) == ["entailed", "contradiction"]
    assert column(reader(content, run_format=2)) == ["entailment", "contradiction"]
