import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import nli_dist
from nli_dist.commands.study.command import _training_key
from nli_dist.commands.study.page import study_frontier_png
from nli_dist.commands.study.seeds import frontier_over_seeds, over_seeds
from nli_dist.commands.study.table import choose_columns
from nli_dist.config.sections import read_command_recipe
from nli_dist.evaluation.scores import Evaluation
from nli_dist.run.planning import plan_run
from nli_dist.run.studies import Study
from tests.support.commands import run, write_recipe
from tests.support.scores import set_scores

JOBS = Path(__file__).parents[2] / "jobs"


def test_a_difference_is_paired_by_seed():
    scores, baseline = [0.61, 0.66, 0.63], [0.6, 0.62, 0.61]
    found = over_seeds(scores, baseline)
    assert found["interval"] == pytest.approx(list(stats.ttest_rel(scores, baseline).confidence_interval()))
    assert (found["mean"], found["deviation"]) == pytest.approx((1.9 / 3, (0.0038 / 6) ** 0.5))
    assert over_seeds([0.5], [0.25]) == {
        "scores": [0.5],
        "mean": 0.5,
        "deviation": None,
        "difference": 0.25,
        "interval": None,
    }


def metrics(rule, strength, **curves):
    keys = ("strength", "accuracy", "hard_accuracy")
    frontier = {name: [dict(zip(keys, point, strict=True)) for point in curve] for name, curve in curves.items()}
    return Evaluation(
        method="", debias={"rule": rule, "strength": strength}, sets={"test": set_scores(frontier=frontier)}
    )


def test_the_frontier_follows_the_rule_that_each_seed_chose():
    unused = [(0, 0.0, 0.0), (1, 0.0, 0.0)]
    first = metrics("void", 1, void=[(0, 0.75, 0.25), (1, 0.5, 0.5)], pair=unused)
    second = metrics("pair", 0.3, void=unused, pair=[(0, 1.0, 0.5), (0.3, 0.75, 1.0), (1, 0.25, 0.75)])
    assert frontier_over_seeds([first, second])["test"] == {
        "chosen": {"strength": 0.65, "accuracy": 0.625, "hard_accuracy": 0.75},
        "curve": [
            {"strength": 0, "accuracy": 0.875, "hard_accuracy": 0.375},
            {"strength": 1, "accuracy": 0.375, "hard_accuracy": 0.625},
        ],
    }


def test_a_study_with_no_test_set_and_no_hard_row_still_has_its_plot():
    run = metrics("none", 0, none=[(0, 1.0, None)])
    frontier = frontier_over_seeds([run.model_copy(update={"sets": {"validation": run.sets["test"]}})])
    assert frontier["validation"]["chosen"] == {"strength": 0, "accuracy": 1, "hard_accuracy": None}
    assert study_frontier_png({"variants": {"_a": {"frontier": frontier}}}).startswith(b"\x89PNG")


@pytest.mark.parametrize("file", sorted(JOBS.glob("study-*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_study_is_valid_and_shrinks(file):
    study = Study.check(
        read_command_recipe("study", file, ["encoder=tiny", "data.train=mine.tsv", "study.seeds=[4]"])[0]
    )
    assert {(config.encoder, config.data.train, config.seed) for config in study.configs().values()} == {
        ("tiny", "mine.tsv", 4)
    }


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("{variants: {a: {train.lr: -1}}}", "(in the variant 'a')"),
        ("{variants: {=a: {}}}", "cannot name a variant"),
        ("{variants: {a: {seed: 1}}}", "cannot set seed"),
        ("{variants: {a: {}}, baseline: b}", "not among the variants"),
        ("{variants: {a: {}}, columns: [test.lables]}", "Did you mean 'labels'?"),
        ("{variants: {a: {}}, columns: [test.slices.genre.news]}", "no score 'test.slices.genre.news'"),
        ("{variants: {a: {data.stress_rows: 9}}, columns: [test.stress.negaton]}", "Did you mean 'negation'?"),
        ("{variants: {a: {data.stress_rows: 0}, b: {data.stress_rows: 9}}, columns: [test.stress.negation]}", "'a'"),
    ],
)
def test_a_bad_study_exits_2_before_anything_starts(cli, recipe, tmp_path, study, message):
    code, _, err = cli("study", write_recipe(tmp_path, recipe), f"study={study}")
    assert code == 2 and message in err and not (tmp_path / "runs").exists()


def test_slices_and_stress_tests_can_be_columns(recipe, tmp_path):
    columns = ["test.slices.label.neutral", "test.stress.word_order_entailed", "test.stress.negation"]
    variants = {"a": {"data.slices": ["label"], "data.stress_rows": 9}}
    planned = Study.check(recipe | {"output_dir": str(tmp_path), "study": {"variants": variants, "columns": columns}})
    assert choose_columns(planned, {key: plan_run(config) for key, config in planned.configs().items()}) == columns


def test_variants_share_a_training_only_if_it_gives_both_their_weights(recipe, tmp_path):
    sharing = {"rule": {"debias.rule": "expert"}, "untested": {"data.test": {}}}
    apart = {
        "bf16": {"scale.precision": "bf16"},
        "workers": {"scale.workers": 2},
        "stage": {"scale.zero_stage": 3},
        "compiled": {"scale.compile": True},
        "repeated": {"data.train": [{"path": recipe["data"]["train"], "repeat": 2}]},
        "held_out": {"data.validation": 20},
    }
    study = {"variants": {"plain": {}} | sharing | apart, "seeds": [0]}
    configs = Study.check(recipe | {"output_dir": str(tmp_path), "study": study}).configs()
    keys = {name: _training_key(plan_run(config)) for (name, _), config in configs.items()}
    assert {name for name, key in keys.items() if key == keys["plain"]} == {"plain", *sharing}


@pytest.mark.slow
def test_a_study_trains_each_set_of_weights_once_and_makes_its_table(recipe, tmp_path, monkeypatch, caplog):
    recipe = recipe | {"method": {"name": "product", "expert": ["shallow", "overlap"]}}
    variants = {"plain": {}, "subtracted": {"debias": {"rule": "expert", "strength": 1}}}
    columns = ["test", "test.labels.neutral.recall", "absent"]
    file = write_recipe(
        tmp_path, recipe | {"output_dir": "study", "study": {"variants": variants, "seeds": [3], "columns": columns}}
    )
    command, root = run("study", file, cwd=tmp_path), tmp_path / "study"
    assert "subtracted-seed3 has the weights of plain-seed3, so it is only scored" in command.err
    assert not (root / "subtracted-seed3/checkpoints").exists()
    assert "left out, since data.test has no such set: absent" in command.err
    assert (root / "plain-seed3/model/model.safetensors").read_bytes() == (
        root / "subtracted-seed3/model/model.safetensors"
    ).read_bytes()
    accuracy = {
        name: json.loads((root / f"{name}-seed3/metrics.json").read_text())["sets"]["test"]["accuracy"]
        for name in variants
    }
    rows = [row for row in csv.DictReader((root / "study.csv").read_text().splitlines()) if row["score"] == "test"]
    assert {row["variant"]: float(row["mean"]) for row in rows} == accuracy and accuracy["plain"] != accuracy[
        "subtracted"
    ]
    np.testing.assert_allclose(float(rows[1]["difference"]), accuracy["subtracted"] - accuracy["plain"])
    assert f"| plain | {100 * accuracy['plain']:.1f} |" in (root / "study.md").read_text()
    assert "With one seed, there is no interval" in (root / "study.md").read_text()
    monkeypatch.chdir(tmp_path)
    table = nli_dist.study(file).table
    assert table == json.loads((root / "study.json").read_text()) and (root / "frontier.png").exists()
    assert {name: own["frontier"]["test"]["chosen"]["accuracy"] for name, own in table["variants"].items()} == accuracy

    nli_dist.study(file, ["scale.backend=ray", "study.variants.weaker={debias: {rule: expert, strength: 0.5}}"])
    assert not (root / "logs/ray.log").exists(), "a variant that only changes the rule starts no Ray"
    scored = nli_dist.evaluate(root / "plain-seed3", recipe["data"]["test"], rule="expert", strength=0.5)["sets"][
        "test"
    ]
    weaker = json.loads((root / "weaker-seed3/metrics.json").read_text())["sets"]["test"]
    assert weaker == scored, "a model has the temperature of whichever rule is selected"
    assert nli_dist.evaluate(root / "weaker-seed3", recipe["data"]["test"])["sets"]["test"] == weaker

    other = "bf16" if json.loads((root / "plain-seed3/metrics.json").read_text())["precision"] == "fp32" else "fp32"
    nli_dist.study(file, [f"scale.precision={other}"])
    assert caplog.text.count(f"so scale.precision={other} changes nothing") == 2


def test_an_override_beats_a_variants_key_and_the_user_is_told_which(caplog):
    variants = {"plain": {}, "simcse": {"encoder": "a/b"}, "sum": {"method": {"name": "ldcrn", "fusion": "sum"}}}
    recipe = {"data": {"train": "x"}, "study": {"variants": variants, "seeds": [0]}}
    configs = Study.check(read_command_recipe("study", recipe, ["encoder=tiny", "method.pooling=cls"])[0]).configs()
    assert {config.encoder for config in configs.values()} == {"tiny"}
    assert caplog.messages == [
        "The command line overrides encoder=a/b in the variant 'simcse'. It no longer differs from the plain recipe.",
        "method.pooling does not reach the variant 'sum', which sets all of `method`.",
    ]
