"""Tables in memory give the rows that the same data gives in a file."""

from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import load_rows
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache
from nli_dist.io.readers.columns import user_values
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import as_path, is_table, resolve
from tests.support.reading import jsonl, refuses

ROWS = [
    {"id": 7, "premise": "NA", "hypothesis": "é", "label": "entailment", "w": 0.5, "meta": {"genre": "news"}},
    {"id": 8, "premise": "b", "hypothesis": "c", "label": None, "w": 1.0, "meta": {"genre": "law"}},
    {"id": 9, "premise": "d", "hypothesis": "e", "label": "contradiction", "w": 2.0, "meta": {"genre": None}},
]
KINDS = {
    "DataFrame": lambda rows: pd.DataFrame(rows, index=range(len(rows), 0, -1)),
    "Dataset": datasets.Dataset.from_list,
    "table": pa.Table.from_pylist,
    "list": list,
}


@pytest.fixture
def cache(tmp_path):
    return Cache.at(str(tmp_path / "cache"))


def read(data, options=None, **arguments):
    return pa.concat_tables(PairReader(resolve(data), ReadOptions.parse(options or {}), **arguments))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_reads_as_a_file_does(kind, tmp_path, cache):
    (tmp_path / "a.jsonl").write_text(jsonl(ROWS))
    data, how = KINDS[kind](ROWS), {"options": {"columns": {"weight": "w"}}, "slices": ["meta.genre"], "keep": ["meta"]}
    assert is_table(data)
    assert read(data, **how) == read(as_path(data, cache), **how) == read(tmp_path / "a.jsonl", **how)
    assert load_rows(resolve(data), ReadOptions(), cache).label_counts == {"entailment": 1, "contradiction": 1}
    refuses(PairReader(resolve(KINDS[kind]([*ROWS[:2], ROWS[2] | {"premise": None}]))), f"the {kind}, row 3", "empty")


@pytest.mark.parametrize("kind", KINDS)
def test_the_fingerprint_and_the_path_follow_content(kind, cache):
    versions = [ROWS, [dict(row) for row in ROWS], ROWS[::-1], [ROWS[0] | {"w": 0.25}, *ROWS[1:]]]
    for name in (lambda data: resolve(data).fingerprint(), lambda data: as_path(data, cache)):
        first, same, *others = (name(KINDS[kind](rows)) for rows in versions)
        assert first == same
        assert len({first, *others}) == 3
    assert [entry.kind for entry in cache.entries()] == ["rows"] * 3


def test_the_fingerprint_ignores_how_a_table_is_cut():
    whole = pa.Table.from_pylist(ROWS)
    pieces = pa.concat_tables([whole.slice(0, 1), pa.Table.from_pylist(ROWS * 2).slice(1, 2)])
    assert resolve(whole).fingerprint() == resolve(pieces).fingerprint()


def test_an_untidy_frame(cache):
    loop = []
    loop.append(loop)
    frame = pd.DataFrame(
        {
            0: [1999, "b", np.str_("c"), "d", 2.5],
            1: pd.array(list("vwxyz"), "string"),
            "label": pd.Categorical([1, None, 0, 1, 0]),
            "n": pd.array([2**60 + 1, 2, None, 4, 5], "Int64"),
            "day": pd.to_datetime(["2024-02-01", None, None, None, None]),
            "mixed": [np.float32(0.5), None, pd.NA, np.arange(2), float("nan")],
            "unrelated": [object(), loop, {(1, 2): 3}, len, np.ones(3)],
        }
    ).iloc[[3, 0, 1, 2, 4]]
    options = {"columns": {"premise": 0, "hypothesis": 1}, "labels": ["no", "yes"]}
    for data in (frame, as_path(frame, cache)):
        table = read(data, options, keep=["n", "day", "mixed"])
        assert table["premise"].to_pylist() == ["d", "1999", "c", "2.5"]
        assert table["label"].to_pylist() == ["yes", "yes", "no", "no"]
        assert [list(row.values()) for row in user_values(table)] == [
            [1, 4, None, [0, 1]],
            [2, 2**60 + 1, "2024-02-01T00:00:00", 0.5],
            [4, None, None, None],
            [5, 5, None, None],
        ]


def test_a_named_index_is_a_column_and_may_be_the_id():
    frame = pd.DataFrame(ROWS).rename(columns={"id": "key"})
    assert user_values(read(frame.set_index("key"))) == [{"id": 7}, {"id": 9}]
    assert user_values(read(frame.set_index(["key", "label"]), keep=["key"])) == [
        {"id": 1, "key": 7},
        {"id": 3, "key": 9},
    ]
    assert user_values(read(frame.assign(uid=list("abc")).set_index("key"))) == [{"id": "a"}, {"id": "c"}]
    refuses(PairReader(resolve(pd.concat([frame, frame["label"]], axis=1))), "no label column", "'label (column 4)'")


def test_a_dataset_keeps_its_class_names_and_its_chosen_rows(cache):
    features = datasets.Features(
        premise=datasets.Value("string"),
        hypothesis=datasets.Value("string"),
        label=datasets.ClassLabel(names=["no", "yes"]),
    )
    whole = datasets.Dataset.from_dict(
        {"premise": list("abcd"), "hypothesis": list("efgh"), "label": [0, 1, -1, 1]}, features
    )
    chosen = whole.shuffle(seed=1).filter(lambda row: row["premise"] in "ab").with_format("numpy", ["label"])
    for data in (chosen.sort("premise", reverse=True), as_path(whole.select([1, 0]), cache)):
        assert read(data).select(["premise", "label"]).to_pydict() == {"premise": ["b", "a"], "label": ["yes", "no"]}
    assert resolve(whole.select([1, 0])).fingerprint() != resolve(whole.select([0, 1])).fingerprint()
    with pytest.raises(InputError, match=r"several splits. Choose one: data\['train'\], data\['test'\]"):
        resolve(datasets.DatasetDict(train=whole, test=whole))


def test_what_is_not_a_table(cache):
    assert as_path(Path("a/b.csv"), cache) == "a/b.csv"
    assert not any(map(is_table, ["a.csv", ["a.csv"], {"a": ROWS}, [{"path": "a.csv", "repeat": 2}], []]))
    for data, cause in [([], "no rows"), ([("p", "h")], "list of tuple"), (pd.Series(["p"]), "pandas.Series")]:
        with pytest.raises(InputError, match=cause):
            resolve(data)
    refuses(PairReader(resolve(pd.DataFrame(ROWS).iloc[:0])), "the DataFrame has no rows")
    refuses(PairReader(resolve([ROWS[0], "text"])), "the list, row 2", "expected an object")
