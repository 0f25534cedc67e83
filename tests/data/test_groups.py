"""Which rows belong together."""

import pyarrow as pa
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.data import groups as module
from nli_dist.data.groups import Groups
from nli_dist.data.overlap import Overlap
from nli_dist.data.repeats import loose_hashes
from nli_dist.data.rows import load_rows
from nli_dist.io.cache import Cache
from nli_dist.io.readers.sources import resolve
from nli_dist.io.storage import Location
from tests.support.claims import crossed_claims, fixed_claims, repeated_claims


def load(rows, **columns):
    return load_rows(resolve(rows), ReadOptions(columns=columns), Cache.at())


def partition(values):
    """The same for two lists whose equal values are in the same places."""
    first = {}
    return [first.setdefault(value, place) for place, value in enumerate(values)]


def found(rows, groups=None):
    groups = groups or Groups.of([rows])
    return partition([key for table in rows.shards for key in groups.keys(table).tolist()])


def pairs(texts):
    return [{"premise": premise, "hypothesis": hypothesis, "label": "neutral"} for premise, hypothesis in texts]


CAPTIONS = pairs((f"scene {n // 3}", "a man sleeps" if n % 25 == 0 else f"guess {n}") for n in range(900))


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (CAPTIONS, "premise"),
        (repeated_claims(), "hypothesis"),
        (crossed_claims(), "hypothesis"),
        (fixed_claims(), "premise"),
        (fixed_claims(documents=8), "premise"),
    ],
    ids=["a few generic hypotheses", "repeated claims", "both repeat", "17 fixed claims", "few documents"],
)
def test_rows_are_grouped_by_the_text_that_repeats(rows, text):
    assert found(load(rows)) == partition([row[text] for row in rows])


def test_short_chains_of_shared_texts_are_one_group():
    """Two revisions of a passage, each against the same two claims."""
    rows = pairs((f"passage {n} {a}", f"claim {n} {b}") for n in range(100) for a in "ab" for b in "xy")
    assert found(load(rows)) == partition([n // 4 for n in range(400)])


def test_heavy_repeats_are_seen_in_a_sample_of_a_large_set(monkeypatch):
    monkeypatch.setattr(module, "_SAMPLE_ROWS", 300)
    rows = repeated_claims(500)
    assert found(load(rows)) == partition([row["hypothesis"] for row in rows])


def test_a_small_set_keeps_its_groups_beside_a_large_one(tmp_path):
    small, large = crossed_claims(), pairs((f"scene {n // 3}", f"guess {n}") for n in range(30_000))
    Groups.of([load(large), load(small)]).store_in(Location.of(tmp_path))
    groups = Groups.stored_in(Location.of(tmp_path))
    assert found(load(small), groups) == partition([row["hypothesis"] for row in small])
    assert found(load(large), groups) == partition([row["premise"] for row in large])


def test_a_named_column_decides_and_an_empty_cell_falls_back_on_the_premise():
    rows = [
        row | {"doc": doc}
        for row, doc in zip(pairs(zip("aabbcd", "uvwxyz", strict=True)), [1, 2, None, None, 1, None], strict=True)
    ]
    assert found(load(rows, group="doc")) == [0, 1, 2, 2, 0, 5]


def test_copies_of_a_text_have_one_hash_and_other_texts_do_not():
    same = ["The café isn't open.", "the cafe\u0301 is n’t  open", "ＴＨＥ CAFÉ ISN'T OPEN !"]
    ascii_beside_curly = ['He said "go".', "He said “go”"]
    others = ["The café is open.", "😀", "😡", "...", "?"]
    assert partition(loose_hashes(pa.array(same + ascii_beside_curly + others)).tolist()) == [
        0,
        0,
        0,
        3,
        3,
        5,
        6,
        7,
        8,
        9,
    ]


def test_overlap_counts_rows_whatever_their_order_spelling_or_label():
    training = load(pairs([("p1", "h1"), ("p2", "h2")])), load(pairs([("p3", "h3")]))
    scored = pairs([("P2.", "h2"), ("p2", "h2"), ("p1", "h3"), ("p1", "new"), ("h1", "p1")])
    assert Overlap.of(load([row | {"label": "entailment"} for row in scored]), training) == Overlap(5, 2, 4, 3)
