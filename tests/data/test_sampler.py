import numpy as np
import pyarrow as pa
import pytest

from nli_dist import InputError
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.corpus import TOKENS, Corpus
from nli_dist.data.rows import load_rows, sample
from nli_dist.data.sampler import Order
from nli_dist.data.stages.mixture import Mixture
from nli_dist.io.cache import Cache, Shards, write_shard
from nli_dist.io.readers.sources import resolve
from nli_dist.io.storage import Location
from nli_dist.labels import NLI
from nli_dist.run.hold_out import HoldOut
from tests.support.tiny import write_rows


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Rows 0 to 199 in 70 uneven shards, which make three windows."""
    folder, parts = Location.of(tmp_path_factory.mktemp("shards")), np.array_split(np.arange(200), 70)
    for index, part in enumerate(parts):
        write_shard(folder, index, pa.table(dict.fromkeys([*TOKENS, "label"], part)))
    return Corpus(None, Shards(folder, tuple(map(len, parts))))


def batches(corpus, numbers, seed=0, rank=0, workers=1):
    order = Order(corpus, 11, seed, rank, workers)
    return [
        table["label"].to_pylist() for table in order.cut((order.read([w]) for w in order.windows(numbers)), numbers)
    ]


def test_an_epoch_has_every_row_once_in_an_order_of_its_own(corpus):
    both = batches(corpus, range(38))
    first, second = ([row for batch in epoch for row in batch] for epoch in (both[:19], both[19:]))
    assert sorted(first) == sorted(second) == list(range(200))
    assert [len(batch) for batch in both[17:20]] == [11, 2, 11]
    assert first != second and both != batches(corpus, range(38), seed=1)


def test_batches_do_not_depend_on_the_workers_or_on_where_reading_starts(corpus):
    whole = batches(corpus, range(30))
    for rank in range(3):
        assert batches(corpus, range(7, 30), rank=rank, workers=3) == [batch[rank::3] for batch in whole[7:]]


@pytest.fixture
def rows(tmp_path):
    made = [{"premise": f"p{i % 1700}", "hypothesis": f"h{i}", "label": NLI[i % 3]} for i in range(5000)]
    return load_rows(resolve(write_rows(tmp_path / "a.jsonl", made)), ReadOptions(), Cache.at(str(tmp_path / "cache")))


def hold_out(rows, count, seed, cache):
    held = HoldOut.of(Mixture((rows,), (1,)), count, seed, cache)
    return held.removed_from(rows, cache), held.rows


def column(rows, name):
    return [value for table in rows.shards for value in table[name].to_pylist()]


def test_a_hold_out_is_seeded_and_shares_no_premise(rows, tmp_path):
    cache = Cache.at(str(tmp_path / "cache"))
    rest, held = hold_out(rows, 300, 0, cache)
    assert 298 <= len(held) <= 300 and len(rest) + len(held) == 5000
    assert not set(column(rest, "premise")) & set(column(held, "premise"))
    assert column(hold_out(rows, 300, 0, Cache.at(str(tmp_path / "other")))[1], "hypothesis") == column(
        held, "hypothesis"
    )
    assert column(hold_out(rows, 300, 1, cache)[1], "hypothesis") != column(held, "hypothesis")
    with pytest.raises(InputError, match="Cannot hold out 5,000 of 5,000"):
        hold_out(rows, 5000, 0, cache)


def test_a_sample_has_no_row_twice_and_spans_the_shards(rows):
    numbers = [int(text[1:]) for text in sample(rows, 400, 0)["hypothesis"].to_pylist()]
    assert len(set(numbers)) == 400 and min(numbers) < 100 and max(numbers) > 4900 and numbers != sorted(numbers)


def test_the_cache_is_keyed_by_content(rows, tmp_path):
    cache, moved = Cache.at(str(tmp_path / "cache")), tmp_path / "b.jsonl"
    written = (rows.shards.folder / "000000.parquet").info().mtime_ns
    (tmp_path / "a.jsonl").rename(moved)
    assert load_rows(resolve(str(moved)), ReadOptions(), cache) == rows
    assert (rows.shards.folder / "000000.parquet").info().mtime_ns == written
    moved.write_text(moved.read_text().replace("h17", "H17"))
    assert load_rows(resolve(str(moved)), ReadOptions(), cache).key != rows.key
