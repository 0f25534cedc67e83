import json
import re
from pathlib import Path

import pytest

from nli_dist import InputError
from nli_dist.commands.tune.suggest import Trial, suggest
from nli_dist.config.search import TuneSection
from nli_dist.run.searches import Search
from nli_dist.run.settings import read_values, resolve_config
from tests.support.commands import Command, write_recipe

JOBS = Path(__file__).parents[2] / "jobs"


def read_search(recipe, overrides):
    return Search.check(read_values("tune", recipe, overrides))


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{}", "tune.space"),
        ("{train.lrate: {uniform: [0.1, 1]}}", "Did you mean 'train.lr'?"),
        ("{train.lr: {unifrom: [0.1, 1]}}", "uniform"),
        ("{train.lr: [0.1, 1]}", "give one of {uniform"),
        ("{train.lr: {uniform: [0.1]}}", "uniform takes two numbers"),
        ("{train.lr: {uniform: [1, 0.1]}}", "must be below its high end"),
        ("{train.lr: {loguniform: [0, 1]}}", "must lie above 0"),
        ("{train.lr: {choice: []}}", "is empty"),
        ("{train.epochs: {uniform: [1, 4]}}", "expected a valid integer"),
        ("{method.lambda: {uniform: [0.5, 1.5]}}", "method.lambda=1.5 is not valid"),
        ("{method.fusion: {grid: [con, concat]}}", "method.fusion='concat' is not valid"),
        ("{seed: {grid: [1, 2, 3, 4, 5]}, train.epochs: {grid: [1, 2, 3, 4]}}", "the grid has 20 points"),
        ("{data.test.x: {choice: [a, b]}}", "cannot be searched"),
        ("{data.validation_suite: {choice: [a, b]}}", "cannot be searched"),
        ("{data.max_length: {integer: [64, 600]}}", "more than the 160 tokens"),
        ("{seed: {grid: [1]}} tune.objective=worst_slice", "tune.objective=worst_slice needs a column"),
        ("{debias.expert: {choice: [hypothesis, nobody]}}", "neither an expert nor"),
    ],
)
def test_a_bad_space_exits_2_before_anything_starts(cli, recipe, tmp_path, space, message):
    code, _, err = cli(
        "tune", write_recipe(tmp_path, recipe), "method.name=ldcrn", *re.split(" (?=tune)", f"tune.space={space}")
    )
    assert code == 2 and message in err
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.yaml"]


def test_a_searched_key_overrides_a_fixed_value_and_the_shipped_searches_are_valid():
    ldcrn = read_search(JOBS / "tune-ldcrn.yaml", ["method.lambda=0.77", "tune.space.train.lr={choice: [0.5]}"])
    assert list(ldcrn.settings.space) == ["method.lambda", "method.top_k", "train.lr"]
    config = ldcrn.trial_config(ldcrn.examples()[0])
    assert (config.flat()["method.lambda"], config.train.lr) == (0.1, 0.5)
    assert len(read_search(JOBS / "tune-multihead.yaml", []).settings.space) == 4
    with pytest.raises(InputError, match="nli-dist tune"):
        resolve_config(JOBS / "tune-ldcrn.yaml", [])


def simulate(search, trials):
    space = {
        "x": {"uniform": [0, 1]},
        "lr": {"loguniform": [1e-5, 1e-1]},
        "k": {"integer": [1, 3]},
        "c": {"choice": [{"a": 1}, None]},
        "g": {"grid": ["p", "q", "r"]},
    }
    settings, done = TuneSection.parse({"space": space, "search": search}), []
    for number in range(trials):
        params = suggest(settings, done)
        done.append(Trial(number=number, params=params, status="finished", score=-abs(params["x"] - 0.8)))
    return done


def test_suggestions_are_seeded_stay_in_their_ranges_and_walk_the_grid():
    drawn = [trial.params for trial in simulate("random", 30)]
    assert drawn == [trial.params for trial in simulate("random", 30)]
    assert [params["g"] for params in drawn] == ["p", "q", "r"] * 10 and {params["k"] for params in drawn} == {1, 2, 3}
    assert 8 < sum(1e-5 <= params["lr"] < 1e-3 for params in drawn) < 22
    assert {json.dumps(params["c"]) for params in drawn} == {'{"a": 1}', "null"}


def test_optuna_closes_in_on_the_best_value():
    late = {search: sum(trial.score for trial in simulate(search, 30)[15:]) for search in ("optuna", "random")}
    assert late["optuna"] > late["random"] / 2


@pytest.mark.slow
def test_a_search_is_killed_resumes_stops_more_trials_than_it_has_slots_and_frees_them(recipe, tmp_path, monkeypatch):
    """One slot. The first trial learns, the second diverges, and the rest learn nothing, so ASHA stops each of them."""
    import ray
    from mlflow import MlflowClient

    import nli_dist
    from nli_dist.cluster.connection import connect
    from nli_dist.io.storage import Location
    from tests.support.commands import wait_for

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NLI_DIST_CACHE", str(tmp_path / "cache"))
    settings = [
        "output_dir=search",
        "train.max_steps=160",
        "train.eval_every=80",
        "train.checkpoint_every=80",
        "train.log_every=20",
        "mlflow.register=searched",
        "scale.cpus_per_worker=2",
        "data.stress_rows=20",
    ]
    settings += ["tune={concurrency: 1, objective: accuracy, space: {train.lr: {grid: [5e-3, 1e12, 1e-12, 2e-12]}}}"]
    file, root = write_recipe(tmp_path, recipe), tmp_path / "search"

    def trials():
        return json.loads((root / "trials.json").read_text()) if (root / "trials.json").exists() else []

    with Command("tune", file, *settings, cwd=tmp_path) as killed:
        killed.until(lambda: len(trials()) == 2, "its second trial")
    assert [trial["status"] for trial in trials()] == ["finished", "running"]
    first_trial = (root / "trials/000/metrics.json").stat().st_mtime_ns

    with connect(Location.of(tmp_path / "ray.log"), 2):
        shown = []
        result = nli_dist.tune(file, settings, on_progress=shown.append)
        wait_for(
            lambda: all(
                ray.available_resources().get(name) == ray.cluster_resources()[name] for name in ("CPU", "memory")
            ),
            60,
        )
        wait_for(lambda: {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}, 60)

    assert [(trial["status"], trial["steps"]) for trial in trials()] == [
        ("finished", 160),
        ("failed", None),
        ("stopped", 80),
        ("stopped", 80),
    ]
    left = [each.seconds_left for each in shown if each.done == 2 and each.parts]
    assert left == sorted(left, reverse=True) and left[0] > left[-1]
    assert result.trials == trials() and "diverged" in trials()[1]["error"]
    assert (root / "trials/000/metrics.json").stat().st_mtime_ns == first_trial
    assert list(json.loads((root / "trials/000/metrics.json").read_text())["sets"]) == ["validation"]
    assert len(list((tmp_path / "cache/tokens").iterdir())) == 2, "one entry for training, one for validation"
    assert result.metrics["sets"]["test"]["stress"]["unchanged"]["n"] == 20
    assert result.best_trial == 0 and resolve_config(root / "best.yaml", []).train.lr == 5e-3
    assert (
        nli_dist.evaluate("models:/searched@challenger", recipe["data"]["test"])["sets"]["test"]["confusion"]
        == result.metrics["sets"]["test"]["confusion"]
    )
    assert all(
        (root / "plots" / name).read_bytes().startswith(b"\x89PNG") for name in ("parameters.png", "tradeoff.png")
    )

    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    parent = client.get_run(result.mlflow_run_id)
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{result.mlflow_run_id}'")
    assert {run.info.run_name: run.info.status for run in children} == {
        "000": "FINISHED",
        "001": "FAILED",
        "002": "FINISHED",
        "003": "FINISHED",
    }
    assert (
        parent.info.status == "FINISHED"
        and parent.data.metrics["test/accuracy"] == result.metrics["sets"]["test"]["accuracy"]
    )

    assert nli_dist.tune(file, settings) == result and result.registered_version == 1
    with pytest.raises(InputError, match="seed was 0, now 1"):
        nli_dist.tune(file, [*settings, "seed=1"])


@pytest.mark.slow
def test_every_trial_is_scored_on_one_validation_set_and_one_hard_subset(recipe, tmp_path, process_group, caplog):
    from nli_dist.commands.tune.plan import SearchPlan
    from tests.support.jobs import prepare_here, run_here

    space = {"debias.expert": ["overlap", "hypothesis"], "data.seed": [0, 1], "data.validation": [40, 60]}
    settings = {"tune.space": {key: {"choice": values} for key, values in space.items()}, "train.max_steps": 2}
    plan = SearchPlan.of(read_search(recipe, settings | {"output_dir": tmp_path, "train.lr": 1e-12}))
    assert "Searching data.validation changes nothing" in caplog.text
    found = []
    for number in (0, 1):
        trial = plan.trial(number, {key: values[number] for key, values in space.items()})
        (tmp_path / f"trials/{number:03d}").mkdir(parents=True)
        scores = run_here(prepare_here(trial))["sets"]["validation"]
        card = json.loads((tmp_path / f"trials/{number:03d}/model/nli_dist.json").read_text())
        assert card["expert"] == space["debias.expert"][number]
        found.append((trial.fingerprints, scores["n"], scores["hard"], trial.folder.evaluations.read()))
    assert found[0] == found[1] and 0 < found[0][2]["n"] < found[0][1] <= 40
