"""Several training sets as one."""

import json
from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nli_dist import InputError
from nli_dist.config.read_options import ReadOptions
from nli_dist.config.run_format import format_rules
from nli_dist.config.schema import Config
from nli_dist.data.rows import load_rows
from nli_dist.data.sampler import Order
from nli_dist.data.stages import mixture as mixing
from nli_dist.data.stages.workspace import Workspace, map_here
from nli_dist.data.synthetic import generate
from nli_dist.io.cache import Cache
from nli_dist.io.readers.sources import resolve
from nli_dist.labels import NLI
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from tests.support.jobs import local_job
from tests.support.own import claims, two_way
from tests.support.tiny import write_rows


def sorted_set(name, count, cache):
    labels = [NLI[3 * number // count] for number in range(count)]
    table = pa.table({"premise": [f"{name} {n}" for n in range(count)], "hypothesis": ["h"] * count, "label": labels})
    return load_rows(resolve(table), ReadOptions(), cache)


def mixed(sets, repeats, cache, seed=0, run_format=3):
    config = Config.parse({"data": {"train": "-", "seed": seed}})
    workspace = Workspace(config, cache, NLI, None, "", (), format_rules(run_format), None, 0, map_here, None)
    return mixing.mix(workspace, mixing.Mixture(tuple(sets), repeats))


def premises(rows):
    return [text for table in rows.shards for text in table["premise"].to_pylist()]


@pytest.mark.parametrize("run_format", [2, 3])
def test_each_set_stands_as_often_as_asked_and_evenly_in_every_shard(tmp_path, monkeypatch, run_format):
    mix = partial(mixed, run_format=run_format)
    monkeypatch.setattr(mixing, "WINDOW_SHARDS", 4)  # so that 22,500 rows make three blocks
    cache = Cache.at(str(tmp_path))
    sets = [sorted_set(name, count, cache) for name, count in (("big", 18_000), ("small", 600), ("cut", 12_000))]
    rows = mix(sets, (1, 2.5, 0.25), cache)
    times = Counter((text.split()[0], count) for text, count in Counter(premises(rows)).items())
    assert times == {("big", 1): 18_000, ("small", 2): 300, ("small", 3): 300, ("cut", 1): 3000}
    assert rows.shards.sizes == tuple(len(table) for table in rows.shards) and sum(rows.label_counts.values()) == 22_500
    for table in rows.shards:
        shares = np.bincount(table["training_set"].to_numpy()) / len(table)
        assert shares == pytest.approx([0.8, 1 / 15, 2 / 15], abs=0.04)
    taken = [int(text.split()[1]) for text in premises(rows) if text.startswith("cut")]
    assert np.bincount(np.array(taken) // 4000) == pytest.approx([1000] * 3, abs=60)  # a sorted set keeps its balance
    assert premises(mix(sets, (1, 2.5, 0.25), Cache.at(str(tmp_path / "again")))) == premises(rows)
    assert set(premises(mix(sets, (1, 2.5, 0.25), cache, seed=1))) != set(premises(rows))


def test_sorted_sets_give_batches_with_every_label(tmp_path):
    cache = Cache.at(str(tmp_path))
    rows = mixed([sorted_set(name, 4500, cache) for name in "ab"], (1, 1), cache)
    labels = [label for table in rows.shards for label in table["label"].to_pylist()]
    assert all(len(set(labels[start : start + 64])) == 3 for start in range(0, 8960, 64))


def test_every_stretch_of_an_epoch_has_the_mix_of_one_file_that_is_sorted_by_label(recipe, tmp_path):
    labels = ["entailment"] * 34_300 + ["neutral"] * 34_300 + ["contradiction"] * 1400
    file = tmp_path / "sorted.parquet"
    pq.write_table(
        pa.table({"premise": [f"p{n}" for n in range(70_000)], "hypothesis": ["a"] * 70_000, "label": labels}), file
    )
    job = local_job(recipe, {"data.train": str(file), "output_dir": tmp_path / "run"})
    order = Order(job.train, 100, seed=0)
    epoch = order.read(list(order.windows(range(700))))["label"].to_numpy()
    for stretch in epoch.reshape(10, -1):
        assert np.bincount(stretch) == pytest.approx([3430, 3430, 140], rel=0.05, abs=45)


def test_a_set_brings_its_own_columns_labels_and_weights(recipe, tmp_path):
    train = [recipe["data"]["train"], claims(tmp_path) | {"repeat": 2}]
    settings = {"output_dir": tmp_path / "run", "data.train": train, "train.class_weights": {"Neutral": 3}}
    job = local_job(recipe, settings | {"data.test.own": claims(tmp_path)})
    table = job.train.read(0)
    assert (job.labels, len(job.train), len(job.tests["own"])) == (NLI, 203 + 40, 20)
    for row in table.select(["id", "label", "row_weight"]).to_pylist():
        own = json.loads(row["id"])
        trust = int(own) % 3 / 2 if isinstance(own, str) else 1
        assert row["row_weight"] == trust * (3 if NLI[row["label"]] == "neutral" else 1)
    assert table["id"].to_pylist().count('"007"') == 2


def test_a_hold_out_shares_no_premise_with_any_set_and_has_rows_of_both(recipe, tmp_path):
    train = [{"path": recipe["data"]["train"], "repeat": 3}, two_way(tmp_path, 203, 0)]
    job = local_job(recipe, {"output_dir": tmp_path / "run", "data.train": train, "data.validation": 30})
    assert set(job.validation.rows.label_counts) == {*NLI, "non-entailment"} and job.labels == NLI
    assert not set(premises(job.validation.rows)) & set(premises(job.train.rows))
    assert "non-entailment" in job.train.rows.label_counts


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": None}, "has the labels 'not enough info', 'refutes', 'supports', and another training set has"),
        ({"colums": {}}, "Unknown key 'data.train.1.colums'. Did you mean 'data.train.1.columns'?"),
        ({"repeat": 0}, "data.train.1.repeat=0 is not valid"),
        ({"repeat": 1e9}, "less than or equal to 1000"),
        ({"path": "absent.csv"}, "absent.csv does not exist"),
    ],
)
def test_a_bad_set_is_named(recipe, tmp_path, change, message):
    with pytest.raises(InputError) as error:
        plan_run(resolve_config(recipe, {"data.train": [recipe["data"]["train"], claims(tmp_path) | change]}))
    assert message in str(error.value)


def test_a_resume_is_held_to_each_sets_settings_but_not_to_its_place(recipe, tmp_path):
    def fingerprint(**change):
        train = [recipe["data"]["train"], claims(tmp_path) | change]
        return plan_run(resolve_config(recipe, {"data.train": train})).fingerprints["train"]

    (tmp_path / "moved").mkdir()
    swapped = {"SUPPORTS": "contradiction", "REFUTES": "entailment", "NOT ENOUGH INFO": "neutral"}
    assert fingerprint() == fingerprint(path=claims(tmp_path / "moved")["path"])
    assert len({fingerprint(), fingerprint(repeat=2), fingerprint(labels=swapped)}) == 3


def test_sets_can_be_typed_as_overrides_and_survive_config_yaml(tmp_path):
    overrides = [
        "data.train=[a.csv, {path: b.csv, columns: {label: y}}]",
        "data.train.0.repeat=0.5",
        "data.columns.premise=p",
        "data.test.x={path: '[ab]*.csv', header: false}",
        "data.test.y=[ab]*.csv",
    ]
    config = resolve_config(None, overrides)
    first, second = config.data.training_sets
    assert (first.repeat, second.repeat, config.data.test["y"]) == (0.5, 1, "[ab]*.csv")
    columns = second.over(config.data.reading).columns
    assert (columns.premise, columns.label) == ("p", "y")
    again = resolve_config(config.model_dump(mode="json"), [])
    assert again == config and again.data.training_sets[1].over(again.data.reading).columns == columns


def test_tables_in_memory_train_as_their_files_do(recipe, tmp_path):
    import pandas as pd

    rows = generate(60, 0)
    given = {
        "data.train": pd.DataFrame(rows),
        "data.validation": generate(20, 1),
        "data.test.test": pa.Table.from_pylist(rows),
    }
    memory = local_job(recipe, given | {"output_dir": tmp_path / "a"})
    files = local_job(recipe, {"data.train": write_rows(tmp_path / "a.jsonl", rows), "output_dir": tmp_path / "b"})
    assert memory.train.read(0) == files.train.read(0) and len(memory.validation) == 20
    both = local_job(
        recipe, {"data.train": [{"path": pd.DataFrame(rows), "repeat": 2}, rows], "output_dir": tmp_path / "c"}
    )
    assert len(both.train) == 180


def test_rows_takes_that_many_of_a_set_whatever_its_size_and_hold_out(recipe, tmp_path):
    large, small = (write_rows(tmp_path / f"{count}.jsonl", generate(count, count)) for count in (300, 40))
    data = {"train": [{"path": large, "rows": 70}, {"path": small, "rows": 90}], "validation": 30}
    job = local_job(recipe, {"output_dir": tmp_path / "run", "data": data})
    assert Counter(pa.concat_tables(job.train.rows.shards)["training_set"].to_pylist()) == {0: 70, 1: 90}
    for entry, message in (({"rows": 5, "repeat": 2}, "not both"), ({"rows": 10**6}, "more than 1,000 times")):
        with pytest.raises(InputError, match=message):
            local_job(recipe, {"output_dir": tmp_path / "bad", "data.train": {"path": small} | entry})
