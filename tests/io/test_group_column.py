"""The column that says which rows belong together."""

from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import load_rows
from nli_dist.io.cache import Cache
from nli_dist.io.readers.columns import MissingColumn
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from tests.support.reading import column, jsonl, labelled

BY_DOC = {"columns": {"group": "doc"}}
PAIR = {"premise": "p", "hypothesis": "h", "label": "e"}


def with_docs(docs):
    return pa.table({name: [value] * len(docs) for name, value in PAIR.items()} | {"doc": docs})


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("premise,hypothesis,label,doc\np,h,e, 7 \np,h,e,\np,h,e,10000000000000000\n", "a.csv"),
        (jsonl(PAIR | {"doc": doc} for doc in (7.0, None, 1e16)), "a.jsonl"),
        (jsonl(PAIR | {"doc": doc} for doc in (7, " ", 10**16)), "a.jsonl"),
        (with_docs([7, None, 10**16]), "a"),
        (with_docs([7.0, float("nan"), 1e16]), "a"),
        (with_docs([Decimal("7.00"), None, Decimal(10**16)]), "a"),
        (with_docs(pa.array(["7", "", "10000000000000000"]).dictionary_encode()), "a"),
    ],
)
def test_a_group_is_the_same_text_whichever_type_holds_it(reader, content, name):
    assert column(reader(content, name, BY_DOC), "group") == ["7", None, "10000000000000000"]


def test_a_dataframe_with_a_missing_group_gives_whole_numbers():
    frame = pd.DataFrame([PAIR | {"doc": doc} for doc in (7, None, 1.5)])
    assert column(PairReader(resolve(frame), ReadOptions.parse(BY_DOC)), "group") == ["7", None, "1.5"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize(("group", "value"), [("id", "x"), ("premise", "p"), ("hypothesis", "h"), ("doc", "d")])
def test_the_group_column_may_have_another_role_too(reader, name, group, value):
    row = PAIR | {"id": "x", "doc": "d"}
    contents = {"a.csv": f"{','.join(row)}\n{','.join(row.values())}\n", "a.jsonl": jsonl([row])}
    content = contents.get(name) or pa.Table.from_pylist([row])
    (table,) = reader(content, name, {"columns": {"group": group}}, slices=["doc"], keep=["doc"])
    usual = PAIR | {"label": "entailment", "id": '"x"', "slice:doc": "d", "keep:doc": '"d"'}
    assert table.to_pylist() == [usual | {"group": value}]


def test_a_missing_group_column_is_refused_except_in_pairs_to_predict(reader):
    with pytest.raises(MissingColumn, match="no column 'doc' to group its rows by; its columns are 'premise'"):
        list(reader(labelled("e"), options=BY_DOC))
    (table,) = reader(labelled("e"), options=BY_DOC, labelled=False)
    assert table.column_names == ["premise", "hypothesis", "id"]


def test_a_training_set_without_labels_has_its_groups(tmp_path):
    (tmp_path / "a.csv").write_text("premise,hypothesis,Doc\np,h,1\np,h,\n")
    source, cache = resolve(tmp_path / "a.csv"), Cache.at(str(tmp_path / "cache"))
    rows = load_rows(source, ReadOptions.parse(BY_DOC), cache, with_unlabelled=True)
    assert column(rows.shards, "group") == ["1", None]
    assert rows.names["group"] == "Doc"
