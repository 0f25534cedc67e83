"""A run's suites: the validation suite chooses, and test suites choose nothing."""

import csv
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.commands.study.command import _training_key
from nli_dist.commands.tune.plan import SearchPlan
from nli_dist.evaluation.debias import STRENGTHS
from nli_dist.run.checks import check_before_training
from nli_dist.run.planning import plan_run
from nli_dist.run.searches import Search
from nli_dist.run.settings import read_values, resolve_config
from nli_dist.training.loop import read_rows_here
from nli_dist.training.setup import new_method
from nli_dist.training.validation import validate
from tests.support.jobs import Crash, crashing, local_job, run_here
from tests.support.suites import expected_scores, set_values, suite_rows, write_suite
from tests.support.tiny import read_lines, write_rows

pytestmark = pytest.mark.slow

LEARNS = ["train.max_steps=60", "train.eval_every=10", "train.checkpoint_every=30", "train.log_every=60"]


@pytest.fixture
def suites(tmp_path):
    """The overrides for a validation suite and for a test suite named `far`."""
    return [
        f"data.validation_suite={write_suite(tmp_path / 'dev')}",
        f"data.suites.far={write_suite(tmp_path / 'far', 20)}",
    ]


@pytest.fixture
def plan(recipe, tmp_path):
    return lambda *overrides: plan_run(resolve_config(recipe, [f"output_dir={tmp_path / 'run'}", *overrides]))


def test_a_validation_suite_is_the_default_objective_and_test_suites_reach_no_trial_or_teacher(plan, recipe, suites):
    dev, far = suites
    assert [plan(*each).config.train.select_by for each in ([far], [dev], [dev, "train.select_by=macro_f1"])] == [
        "accuracy",
        "suite",
        "macro_f1",
    ]
    assert _training_key(plan(far)) == _training_key(plan()) != _training_key(plan(dev, "train.select_by=accuracy"))
    teacher = plan(*suites, "train.teacher={}").teacher
    assert list(teacher.sets.suites) == ["validation"] and teacher.config.data.suites == {}
    assert teacher.training_key == plan(dev, "train.teacher={}").teacher.training_key

    def search(*overrides):
        return Search.check(read_values("tune", recipe, ["tune.space={seed: {grid: [1]}}", *overrides]))

    objectives = [search(*each).settings.objective for each in ([far], [dev], [dev, "tune.objective=accuracy"])]
    assert objectives == ["robust_accuracy", "suite", "accuracy"]
    planned = SearchPlan.of(search(*suites))
    assert list(planned.trial(0, {"seed": 1}).sets.suites) == ["validation"]
    assert list(planned.with_tests({"seed": 1}).sets.test_suites) == ["far"]
    with pytest.raises(InputError, match=r"tune\.objective=suite needs"):
        SearchPlan.of(search(far, "tune.objective=suite"))


def test_bad_suites_are_refused_and_training_rows_in_a_suite_are_reported(plan, recipe, suites, tmp_path, caplog):
    for overrides, message in [
        (["train.select_by=suite", suites[1]], "needs a folder of validation sets"),
        (["data.suites.validation=x"], "cannot name a test suite"),
        (["data.suites.a={path: x, colums: {}}"], "Did you mean 'data.suites.a.columns'"),
        (["data.suites.a=absent"], "The suite absent does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            plan(*overrides)
    spam = [row | {"label": "spam" if n % 2 else "ham"} for n, row in enumerate(suite_rows()["three"])]
    own = [f"data.train={write_rows(tmp_path / 'spam.jsonl', spam)}", "data.validation=20", "data.test={}"]
    with pytest.raises(InputError, match="the labels of this run are ham, spam"):
        plan(*own, suites[1])
    for folder in ("dev", "far"):
        shutil.copy(recipe["data"]["train"], tmp_path / folder / "seen.jsonl")
    check_before_training(plan(suites[1]))
    assert "The suite's set far/seen has 203 rows (of 203) that the model also trains on" in caplog.text
    with pytest.raises(InputError, match=r"203 of the 203 rows of seen, in data\.validation_suite"):
        plan(suites[0])


def test_the_validation_suite_chooses_the_checkpoint_and_is_held_fixed_on_a_resume(
    recipe, suites, plan, process_group, tmp_path
):
    settings = [f"output_dir={tmp_path / 'run'}", *LEARNS]
    with pytest.raises(Crash):
        run_here(local_job(recipe, [*settings, suites[0]]), crashing(read_rows_here, 45))
    other = write_suite(tmp_path / "other", 30)
    with pytest.raises(InputError, match=r"data\.validation_suite has changed"):
        plan(*LEARNS, f"data.validation_suite={other}")
    moved = f"data.validation_suite={(tmp_path / 'dev').rename(tmp_path / 'moved')}"
    job = local_job(recipe, [*settings, moved, suites[1]])
    metrics, lines = run_here(job), job.folder.evaluations.read()

    best = {key: max(lines, key=lambda line: line[key]) for key in ("suite", "accuracy")}
    assert metrics["best_step"] == best["suite"]["step"] != best["accuracy"]["step"]
    model = nli_dist.load_model(tmp_path / "run")
    for name, seed in (("validation", 10), ("far", 20)):
        assert set_values(metrics["suites"][name]) == pytest.approx(expected_scores(model, suite_rows(seed))[0])
    assert metrics["suites"]["validation"]["mean"] == pytest.approx(best["suite"]["suite"])
    with pytest.raises(InputError, match=r"data\.suites\.far has changed\. Score its model on other sets"):
        plan(*LEARNS, moved, f"data.suites.far={other}")


def test_every_worker_makes_the_same_passes_over_the_validation_suite(recipe, suites, tmp_path):
    job = local_job(recipe, [f"output_dir={tmp_path / 'run'}", suites[0]])
    architecture = job.origin.architecture(0.0)
    method = new_method(job, architecture)

    def work(rank, size, others=()):
        """Return a worker's scores, its passes, and what it sent. `others` is what the other workers sent."""
        passes, sent = [], []

        def gather(value):
            sent.append(value)
            return [value, *(each[len(sent) - 1] for each in others)]

        def forward(batch):
            passes.append(batch)
            return method(batch)

        group = SimpleNamespace(rank=rank, size=size, gather=gather)
        return validate(job, method, forward, group, architecture), len(passes), sent

    others = [work(rank, 3) for rank in (1, 2)]
    scores, passes, _ = work(0, 3, [sent for *_, sent in others])
    assert scores == work(0, 1)[0] and scores.suite is not None
    assert [passes, *(count for _, count, _ in others)] == [5] * 3, "the last worker has no row of the smallest set"


def test_a_study_shows_suites_with_their_floors_and_the_suite_chooses_the_strength(
    recipe, suites, tmp_path, monkeypatch
):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    variants = "{plain: {}, debiased: {debias: {rule: expert, budget: 1}}, untested: {data.suites: {}}}"
    study = [f"study={{seeds: [0], columns: [far.two, suites.validation], variants: {variants}}}", "output_dir=study"]
    with pytest.raises(InputError, match=r"no score 'far\.tow'"):
        nli_dist.study(recipe, [*suites, *study, "study.columns=[far.tow]"])
    recipe = recipe | {"data": recipe["data"] | {"suites": {"far": str(tmp_path / "far")}}}
    table = nli_dist.study(recipe, [suites[0], *LEARNS, *study]).table
    assert table["columns"] == ["far.two", "suites.validation", "suites.far.mean", "test"]
    assert list(table["variants"]["untested"]["scores"]) == ["suites.validation", "test"]

    model = nli_dist.load_model("study/debiased-seed0")
    means = {each: expected_scores(model, suite_rows(), rule="expert", strength=each)[1] for each in STRENGTHS}
    scores = table["variants"]["debiased"]["scores"]
    assert means[model.debias.strength] == pytest.approx(max(means.values())) and len({*means.values()}) > 5
    assert scores["suites.validation"]["difference"] == pytest.approx(means[model.debias.strength] - means[0])
    far = nli_dist.evaluate(model, suites="far")["suites"]["far"]
    assert (scores["suites.far.mean"]["mean"], scores["far.two"]["mean"]) == (far["mean"], set_values(far)["two"])
    assert (table["floors"]["suites.far.mean"], table["floors"]["far.two"]) == (
        far["floors"],
        far["sets"]["two"]["floors"],
    )
    assert "| floor: commonest label | 50.0 |  | 50.0 |  | 50.0 |  | – |  |" in Path("study/study.md").read_text()
    rows = {
        (row["variant"], row["score"]): row["mean"]
        for row in csv.DictReader(Path("study/study.csv").read_text().splitlines())
    }
    assert float(rows["floor: word overlap", "suites.far.mean"]) == far["floors"]["overlap"]
    assert "<h2>Suite far</h2>" in Path("study/debiased-seed0/report.html").read_text()

    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("nli-dist").experiment_id])
    logged = {run.info.run_name: run.data.metrics for run in runs}
    assert logged["debiased-seed0"]["suites/far/mean"] == far["mean"]
    assert logged["plain-seed0"]["eval/suite"] == read_lines(Path("study/plain-seed0/evaluations.jsonl"))[-1]["suite"]
