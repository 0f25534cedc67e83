"""`data.augment`, from a recipe to the rows that training reads."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.data.sampler import Order
from nli_dist.data.stages import near_premise
from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.scores import Evaluation
from nli_dist.reports.evaluation import evaluation_page
from nli_dist.run.planning import plan_run
from nli_dist.run.searches import Search
from nli_dist.run.settings import read_values, resolve_config
from nli_dist.training.loop import read_rows_here
from tests.support.captions import captions
from tests.support.jobs import local_job, run_here
from tests.support.own import claims
from tests.support.tiny import texts, write_rows


@pytest.fixture
def job(recipe, tmp_path):
    def make(rows=300, name="run", **settings):
        given = [row | {"id": f"r{number}"} for number, row in enumerate(captions(rows, 0))]
        own = {"output_dir": tmp_path / name, "data.train": write_rows(tmp_path / "train.jsonl", given)}
        return local_job(recipe, own | settings)

    return make


def rows_of(job):
    rows = pa.concat_tables(job.train.rows.shards).to_pylist()
    return [row | {name: json.loads(row[name]) for name in ("id", "derived", "source_id")} for row in rows]


def test_twins_are_added_to_every_shard_and_marked(job, recipe, tmp_path):
    made = job(4500, **{"data.augment.word_order": 0.25})
    rows = rows_of(made)
    assert made.train.rows.shards.sizes == (2560, 2560, 504)
    assert Counter(row["derived"] for row in rows) == {None: 4500, "word_order": 1124}
    twins = [row for row in rows if row["derived"]]
    assert [row["label"] for row in twins] == ["entailment", "non-entailment"] * 562
    assert {row["source_id"] for row in twins} <= {f"r{number}" for number in range(4500)}
    assert len({row["id"] for row in rows}) == len(rows)
    assert plan_run(made.config).steps == made.schedule.steps == 2 * 225


def test_twins_follow_one_another_in_training(job):
    made = job(**{"data.augment.word_order": 0.5})
    order, by_id = Order(made.train, 25, seed=3), {row["id"]: row for row in rows_of(made)}
    epoch = [by_id[json.loads(own)] for table in read_rows_here(order, range(18)) for own in table["id"].to_pylist()]
    assert sorted(row["id"] for row in epoch) == sorted(by_id)
    seconds = [at for at, row in enumerate(epoch) if row["label"] == "non-entailment"]
    assert all(epoch[at - 1]["premise"] == epoch[at]["premise"] and epoch[at - 1]["derived"] for at in seconds)
    assert seconds[0] < 50 and seconds[-1] > 400


def test_derived_rows_follow_the_data_seed_and_are_cached(job):
    first, again, other = (
        job(name=name, **{"data.augment.word_order": 0.2, key: 5})
        for name, key in (("a", "train.log_every"), ("b", "seed"), ("c", "data.seed"))
    )
    assert first.train.rows.key == again.train.rows.key and rows_of(first) != rows_of(other)


def test_the_hold_out_the_expert_and_the_statistics_know_only_the_users_rows(job, trained):
    augment = {"word_order": 0.5, "near_premise": 1, "teacher": trained()}
    plain, grown = (
        job(name=name, **{"data.validation": 60, "data.augment": own}) for name, own in (("a", None), ("b", augment))
    )
    assert (grown.validation.rows, grown.expert) == (plain.validation.rows, plain.expert)
    assert grown.train.statistics().to_json() == plain.train.statistics().to_json()
    held = pa.concat_tables(grown.validation.rows.shards).to_pydict()
    assert not {row["premise"] for row in rows_of(grown)} & set(held["premise"])
    assert not {json.dumps(row["source_id"]) for row in rows_of(grown)} & set(held["id"])


def test_near_premises_are_labelled_by_the_teacher(job, trained):
    rows = rows_of(job(**{"data.augment": {"near_premise": 1.5, "teacher": trained()}}))
    own, new = {row["id"]: row for row in rows if not row["derived"]}, [row for row in rows if row["derived"]]
    assert len(new) == 450 and set(Counter(row["source_id"] for row in new).values()) == {1, 2}
    assert all(row["hypothesis"] == own[row["source_id"]]["hypothesis"] for row in new)
    assert not set(zip(*texts(new), strict=True)) & set(zip(*texts(list(own.values())), strict=True))
    assert [row["label"] for row in new] == [
        each["label"] for each in nli_dist.load_model(trained()).predict(*texts(new))
    ]


@pytest.mark.parametrize("word", ["zebra{}", "斑{}"])
def test_a_near_premise_is_one_of_the_five_nearest_in_any_script(word):
    topic = [word.format("马狗猫鸟"[number % 4] if word[0] == "斑" else number % 4) for number in range(24)]
    premises = [f"{own} {number}" for number, own in enumerate(topic)]
    window = pa.table({"premise": premises, "hypothesis": [f"{own} {'!' * n}" for n, own in enumerate(topic)]})
    made = near_premise.make(window, 120, "0").to_pylist()
    for row in range(24):
        found = sorted(premises.index(own["premise"]) for own in made if own["source"] == row)
        assert found == [other for other in range(row % 4, 24, 4) if other != row]


def test_a_derived_row_has_its_sources_weight_and_columns(job, tmp_path):
    settings = {"data.train": claims(tmp_path, 60), "method": {"name": "group_dro", "group_by": "desk"}}
    rows = rows_of(job(**settings, **{"data.augment.word_order": 1}))
    assert all(row["weight"] == int(row["source_id"]) % 3 / 2 for row in rows) and len(rows) == 120
    assert all(json.loads(row["keep:desk"]) == "ab"[int(row["source_id"]) % 2] for row in rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda row: row | {"label": row["label"][:3] + "x"}, "this run's labels are conx, entx, neux"),
        (
            lambda row: row | {"premise": f"他跑了{len(row['premise'])}步。", "hypothesis": "他睡了。"},
            "does not look English",
        ),
        (lambda row: row | {"hypothesis": "Is it so, and would they?"}, "too few plain sentences"),
    ],
)
def test_word_order_refuses_a_corpus_that_it_does_not_suit(recipe, tmp_path, change, message):
    data = {
        "train": write_rows(tmp_path / "a.jsonl", list(map(change, captions(90, 0)))),
        "augment": {"word_order": 0.1},
    }
    with pytest.raises(InputError, match=message):
        plan_run(resolve_config(recipe, {"output_dir": tmp_path / "run", "data": data}))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.augment.near_premise=0.5", "needs a model to label its rows"),
        ("data.augment.word_order=6", "less than or equal to 5"),
        ("data.augment.wordorder=0.1", "Did you mean 'data.augment.word_order'"),
        ("method={name: group_dro, group_by: id}", "a group of its own"),
        ("method={name: group_dro, group_by: genre}", "reads the column 'genre'"),
    ],
)
def test_bad_settings_are_refused_by_the_plan(recipe, tmp_path, setting, message):
    with pytest.raises(InputError, match=message):
        plan_run(resolve_config(recipe, [f"output_dir={tmp_path}", setting]))


def test_group_dro_refuses_a_column_with_too_many_values(recipe, tmp_path):
    file = write_rows(tmp_path / "a.jsonl", [row | {"url": number} for number, row in enumerate(captions(201, 0))])
    with pytest.raises(InputError, match="over 200 values"):
        plan_run(resolve_config(recipe, [f"data.train={file}", "method={name: group_dro, group_by: url}"]))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["multihead", "product", "conf_reg", "jtt"])
def test_a_run_trains_on_both_kinds_and_its_page_shows_them(job, trained, method):
    augment = {"word_order": 0.2, "near_premise": 0.1, "teacher": trained()}
    metrics = run_here(job(**{"data.augment": augment, "method.name": method, "train.max_steps": 4}))
    assert {kind: own["n"] for kind, own in metrics["added"].items()} == {"word_order": 60, "near_premise": 30}
    assert (metrics["train"]["n"], metrics["sets"]["validation"]["n"], metrics["notices"]) == (390, 131, [])
    page = evaluation_page("run", Evaluation(**metrics)).html().decode()
    assert all(row["hypothesis"] in page for own in metrics["added"].values() for row in own["samples"])


def test_a_search_can_vary_the_shares_and_the_new_methods_settings(recipe):
    space = {"data.augment.word_order": {"uniform": [0, 0.5]}, "method.weight": {"uniform": [0, 1]}}
    search = Search.check(
        read_values("tune", recipe, {"method": {"name": "distill", "teacher": {}}, "tune.space": space})
    )
    config = search.trial_config({"data.augment.word_order": 0.25, "method.weight": 0.75}).flat()
    assert (config["data.augment.word_order"], config["method.weight"]) == (0.25, 0.75)


def test_the_probe_scores_each_half_of_the_twins(trained, tmp_path, monkeypatch):
    model, data = nli_dist.load_model(trained()), write_rows(tmp_path / "a.jsonl", captions(90, 1))
    monkeypatch.setattr(model, "_network_logits", lambda texts, *_: Logits(np.tile([0.4, 0.3, 0.3], (len(texts), 1))))
    (scores,) = nli_dist.evaluate(model, data, stress_rows=40, out=tmp_path / "out")["sets"].values()
    assert {name: own for name, own in scores["stress"].items() if name.startswith("word_order")} == {
        "word_order": {"n": 40, "accuracy": 0.5},
        "word_order_entailed": {"n": 20, "accuracy": 1},
        "word_order_not_entailed": {"n": 20, "accuracy": 0},
    }
    assert "word order not entailed" in (tmp_path / "out/report.html").read_text()
    chinese = [row | {"premise": "一个男人在跑步。", "hypothesis": "男人在睡觉。"} for row in captions(9, 1)]
    (scores,) = nli_dist.evaluate(model, chinese, stress_rows=40, out=tmp_path / "other")["sets"].values()
    assert "word_order" not in scores["stress"] and "was not run" in (tmp_path / "other/report.html").read_text()


def test_edits_get_the_label_that_the_teacher_gives_them(job, trained):
    rows = rows_of(job(**{"data.augment": {"edits": 0.5, "teacher": trained()}}))
    edited = [row for row in rows if row["derived"] == "edits"]
    answers = nli_dist.load_model(trained()).predict(*texts(edited))
    assert [row["label"] for row in edited] == [answer["label"] for answer in answers]
    entailed = {row["id"] for row in rows if row["label"] == "entailment"}
    assert len(edited) == 150 and 75 < sum(row["source_id"] in entailed for row in edited) < 105
    originals = {(row["premise"], row["hypothesis"]) for row in rows if not row["derived"]}
    assert sum((row["premise"], row["hypothesis"]) in originals for row in edited) < 5


def test_edits_need_a_teacher_and_english(job, trained, tmp_path):
    with pytest.raises(InputError, match=r"data\.augment\.edits needs a model"):
        job(**{"data.augment.edits": 1})
    german = [
        row | {"premise": f"Der Hund schläft {n}.", "hypothesis": "Ein Tier ruht."}
        for n, row in enumerate(captions(90, 0))
    ]
    with pytest.raises(InputError, match="does not look English"):
        job(
            **{
                "data.train": write_rows(tmp_path / "de.jsonl", german),
                "data.augment": {"edits": 1, "teacher": trained()},
            }
        )
