"""A set that many tasks read has the shards that one reader writes."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nli_dist import InputError
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.parallel_reader import pieces_of, read_in_pieces
from nli_dist.data.rows import load_rows
from nli_dist.data.stages.workspace import map_here
from nli_dist.data.synthetic import generate
from nli_dist.io.cache import Cache
from nli_dist.io.readers.sources import resolve
from tests.support.tiny import write_rows


def in_pieces(data, cache):
    """The rows, and whether the tasks made them."""
    made = []

    def spread(folder, source, reader):
        made.append(read_in_pieces(folder, pieces_of(source), reader, map_here))
        return made[0]

    return load_rows(resolve(data), ReadOptions(), Cache.at(str(cache)), spread=spread), made[0] is not None


@pytest.mark.parametrize("kind", ["files", "row groups"])
def test_the_shards_ids_and_counts_are_those_of_one_reader(tmp_path, monkeypatch, kind):
    rows = [row | {"label": "-"} if n % 97 == 0 else row for n, row in enumerate(generate(5000, 0))]
    (tmp_path / "set").mkdir()
    if kind == "files":
        for name, part in (("a", rows[:700]), ("b", rows[700:3900]), ("c", rows[3900:])):
            write_rows(tmp_path / f"set/{name}.jsonl", part)
    else:
        monkeypatch.setattr("nli_dist.data.parallel_reader.PIECE_ROWS", 1500)
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "set/a.parquet", row_group_size=700)
    alone = load_rows(resolve(tmp_path / "set"), ReadOptions(), Cache.at(str(tmp_path / "alone")))
    spread, by_tasks = in_pieces(tmp_path / "set", tmp_path / "spread")
    assert by_tasks and len(pieces_of(resolve(tmp_path / "set"))) >= 3
    assert list(spread.shards) == list(alone.shards) and len(alone.shards.sizes) == 3
    assert (spread.label_counts, spread.unlabelled, spread.names) == (alone.label_counts, 52, alone.names)
    assert not list((tmp_path / "spread").rglob(".pieces*"))


def test_a_bad_row_is_named_as_by_one_reader(tmp_path):
    write_rows(tmp_path / "a.jsonl", generate(50, 0))
    write_rows(tmp_path / "b.jsonl", [*generate(9, 1), {"premise": " ", "hypothesis": "A man.", "label": "neutral"}])
    with pytest.raises(InputError, match=r"b\.jsonl, row 10: the premise is empty"):
        in_pieces(tmp_path / "*.jsonl", tmp_path / "cache")


def test_ids_that_repeat_across_pieces_get_the_notice_of_one_reader(tmp_path, caplog):
    (tmp_path / "set").mkdir()
    for name, first in (("a", 0), ("b", 290)):
        write_rows(tmp_path / f"set/{name}.jsonl", [row | {"id": n} for n, row in enumerate(generate(300, 0), first)])
    alone = load_rows(resolve(tmp_path / "set"), ReadOptions(), Cache.at(str(tmp_path / "alone")))
    spread, by_tasks = in_pieces(tmp_path / "set", tmp_path / "spread")
    assert by_tasks and spread.positions == alone.positions == 600
    first, second = caplog.messages
    assert first == second and "10 rows have the id of an earlier row, such as 290." in first


def test_whether_unlabelled_rows_are_common_is_judged_on_the_whole_set(tmp_path, caplog):
    (tmp_path / "set").mkdir()
    for name in "abc":
        write_rows(tmp_path / f"set/{name}.jsonl", [*generate(9, 0), {"premise": "p", "hypothesis": "h", "label": ""}])
    in_pieces(tmp_path / "set", tmp_path / "cache")
    assert "3 of 30 rows have no label" in caplog.text
