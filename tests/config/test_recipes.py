import math
from pathlib import Path

import pytest

from nli_dist import InputError
from nli_dist.config.plain_yaml import to_yaml
from nli_dist.config.recipes import read_recipe
from nli_dist.config.schema import Config
from nli_dist.config.sections import read_command_recipe
from nli_dist.io.cache import Cache
from nli_dist.run.settings import resolve_config
from nli_dist.run.studies import Study
from nli_dist.run.teachers import teacher_config

JOBS = Path(__file__).parents[2] / "jobs"


def parse(*overrides, recipe=None):
    return resolve_config(recipe, ["data.train=x.tsv", *overrides])


def test_defaults_are_the_documented_ones():
    config = parse()
    assert (config.encoder, config.seed, config.method.name) == ("google-bert/bert-base-uncased", 0, "baseline")
    assert (config.train.lr, config.train.batch_size, config.train.warmup_steps, config.train.epochs) == (
        3e-5,
        64,
        "auto",
        3,
    )
    assert (config.scale.zero_stage, config.debias.budget, config.data.max_length) == ("auto", "auto", 128)


def test_an_override_replaces_the_whole_value():
    recipe = {"data": {"test": {"a": "a.tsv", "b": "b.tsv"}}}
    assert parse("data.test={}", recipe=recipe).data.test == {}
    assert parse("data.test={c: snli:test}", recipe=recipe).data.test == {"c": "snli:test"}
    assert parse("data.test.snli_1.0=c.tsv", recipe=recipe).data.test == {
        "a": "a.tsv",
        "b": "b.tsv",
        "snli_1.0": "c.tsv",
    }


@pytest.mark.parametrize(
    "text", ["1.10", "no", "a: b # c", "${HOME} $(x); 'q' \"r\"\nnext", "[x]", "2026-01-01", "é=ü"]
)
def test_text_stays_as_typed_and_survives_config_yaml(text, tmp_path):
    config = parse(f"mlflow.experiment={text}")
    assert config.mlflow.experiment == text
    (tmp_path / "config.yaml").write_text(to_yaml(config.model_dump(mode="json")), encoding="utf-8")
    assert resolve_config(tmp_path / "config.yaml", []) == config


def test_values_get_their_types():
    config = parse(
        "train.lr=3e-4",
        "data.validation=500",
        "train.patience=null",
        "debias.strength=.5",
        "method=ldcrn",
        "method.lambda=1e-1",
        "data.labels=[no, yes]",
    )
    assert (config.train.lr, config.data.validation, config.train.patience, config.debias.strength) == (
        3e-4,
        500,
        None,
        0.5,
    )
    assert (config.flat()["method.lambda"], config.data.labels) == (0.1, ("no", "yes"))
    assert parse("data.validation=snli:validation").data.validation == "snli:validation"


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "r.yaml").write_bytes(b"\xef\xbb\xbfseed: 4\r\ntrain:\r\n  lr: 3e-4\r\n")
    assert read_recipe(tmp_path / "r.yaml", [], Config) == {"seed": 4, "train": {"lr": 3e-4}}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.epoch=2", "Unknown key 'train.epoch'. Did you mean 'train.epochs'?"),
        ("lr=0.1", "Did you mean 'train.lr'?"),
        ("method.name=ldcrn method.lamda=0.1", "Did you mean 'method.lambda'?"),
        ("method.name=ldcrn method.lambda=1.5", "method.lambda=1.5 is not valid"),
        ("method.name=lcdrn", "Did you mean 'ldcrn'?"),
        ("train.lr=-1", "train.lr=-1 is not valid"),
        ("train.lr=.nan", "train.lr=nan is not valid"),
        ("train.epochs=true", "train.epochs: expected a number"),
        ("scale.zero_stage=4", "scale.zero_stage=4"),
        ("scale.workers=many", "scale.workers='many' is not valid: expected 'auto', or"),
        ("scale.workers=4 train.batch_size=3", "train.batch_size=3 is smaller than scale.workers=4"),
        ("scale.backend=local scale.workers=2", "backend=local runs one worker in this process, but workers=2"),
        ("scale.backend=lokal", "expected 'auto', 'local' or 'ray'"),
        ("data.validation=[a,b]", "expected one set: a path, or {path: ...}"),
        ("data.validation=0.1", "a whole number of training rows"),
        ("data.test.validation=x", "cannot name a test set"),
        ("debias.rule=void", "does not offer the debiasing rule 'void'"),
        ("debias.strength=0.3", "Set debias.rule=expert"),
        ("method.name=ldcrn method.lambda=1 debias.rule=branch", "does not offer the debiasing rule 'branch'"),
        ("method.name=ldcrn method.fusion=none method.pair_loss=false", "needs pair_loss"),
        ("seed=1 seed.x=1", "seed is a value"),
        ("epochs", "Write key=value"),
        ("data.test={a:", "not valid YAML"),
    ],
)
def test_bad_settings_are_named(overrides, message):
    with pytest.raises(InputError) as error:
        parse(*overrides.split())
    assert message in str(error.value)


def test_training_data_is_required():
    with pytest.raises(InputError, match=r"data\.train is required"):
        resolve_config(None, [])


def test_the_default_folder_follows_the_maths_and_not_the_cluster():
    assert parse().output_dir == parse("scale.workers=2", "train.log_every=1").output_dir
    assert len({parse().output_dir, parse("seed=1").output_dir, parse("data.train=y.tsv").output_dir}) == 3


@pytest.mark.parametrize("name", ["ldcrn-snli", "ldcrn-mnli", "multihead-snli"])
def test_each_papers_recipe_has_a_baseline_with_its_budget_and_needs_only_the_hub(name):
    paper, baseline = (resolve_config(JOBS / f"{prefix}{name}.yaml", []) for prefix in ("", "baseline-"))
    assert (paper.encoder, paper.data, paper.train) == (baseline.encoder, baseline.data, baseline.train)
    assert (paper.method.name, baseline.method.name) == (name.split("-")[0], "baseline")
    assert all(spec.startswith(("snli:", "mnli:")) for spec in (paper.data.train, *paper.data.test.values()))


@pytest.mark.parametrize(("name", "variant"), [("robust", "robust"), ("distill", "student")])
def test_a_study_measures_the_recipe_that_is_shipped(name, variant):
    shipped = resolve_config(JOBS / f"{name}-snli.yaml", [])
    measured = Study.check(read_command_recipe("study", JOBS / f"study-{name}.yaml", [])[0]).configs()[variant, 0]
    free = ("output_dir", "mlflow.", "data.test", "method.teacher", "train.epochs", "train.max_steps")
    first, second = ({k: v for k, v in own.flat().items() if not k.startswith(free)} for own in (shipped, measured))
    assert first == second and not shipped.data.test
    rows = 96409 * (1 + shipped.data.augment.word_order + shipped.data.augment.near_premise)
    assert measured.train.max_steps == shipped.train.epochs * math.ceil(rows / 64)


def test_the_distill_recipes_teacher_is_the_robust_recipe(tmp_path):
    student, robust = (resolve_config(JOBS / f"{name}-snli.yaml", []) for name in ("distill", "robust"))
    teacher = teacher_config(student, student.method.model_dump()["teacher"], Cache.at(str(tmp_path)), "auto")
    for part in ("encoder", "method", "train", "debias", "seed"):
        assert getattr(teacher, part) == getattr(robust, part)
    assert teacher.data.augment == robust.data.augment


def test_the_transfer_study_measures_the_robust_recipe():
    shipped = resolve_config(JOBS / "robust.yaml", [])
    measured = Study.check(read_command_recipe("study", JOBS / "study-transfer.yaml", [])[0]).configs()["robust", 0]
    free = ("output_dir", "mlflow.", "data.suites")
    first, second = ({k: v for k, v in own.flat().items() if not k.startswith(free)} for own in (shipped, measured))
    assert first == second
