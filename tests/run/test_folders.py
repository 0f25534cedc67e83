"""A command never overwrites files that are not a run's, and a damaged run folder can be repaired."""

import json
import shutil

import pytest

from nli_dist import RunError
from nli_dist.data.synthetic import generate
from tests.support.commands import write_recipe
from tests.support.jobs import local_job, run_here
from tests.support.tiny import write_rows

SECTIONS = {"train": [], "tune": ["tune.space={seed: {grid: [1]}}"], "study": ["study.variants={a: {}}"]}


@pytest.fixture
def train(cli, recipe, tmp_path):
    """`nli-dist train` on the folder `run`, with the local backend. `test_faults.py` has it on Ray."""
    return lambda *more: cli("train", write_recipe(tmp_path, recipe), "output_dir=run", "train.max_steps=9", *more)


def mlflow_run(tmp_path, out):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}").get_run(json.loads(out)["mlflow_run_id"]).data


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("train", name) for name in ("mlflow.json", "run.json", "evaluations.jsonl", "logs/ray.log")),
        *(("tune", name) for name in ("mlflow.json", "search.json", "best.yaml")),
        *(("study", name) for name in ("mlflow.json", "study.csv", "report.html")),
    ],
)
def test_a_users_own_file_in_output_dir_is_left_alone(cli, recipe, tmp_path, command, name):
    file = tmp_path / "out" / name
    file.parent.mkdir(parents=True)
    file.write_text('{"mine": true}')
    code, _, err = cli(command, write_recipe(tmp_path, recipe), "output_dir=out", *SECTIONS[command])
    assert code == 2 and name in err and file.read_text() == '{"mine": true}'


@pytest.mark.slow
def test_what_a_finished_run_has_lost_is_made_again(train, cli, recipe, tmp_path):
    run = tmp_path / "run"
    code, whole, _ = train("--json")
    files = {file: file.read_bytes() for file in (run / "model").rglob("*.*")}
    shutil.rmtree(run / "model")
    assert code == 0 and "The same train command rebuilds it" in cli("predict", "run", recipe["data"]["validation"])[2]
    for damaged in (None, "model/model.safetensors", "metrics.json", "run.json"):
        if damaged:
            (run / damaged).write_bytes((run / damaged).read_bytes()[:100])
        code, out, err = train("--json")
        named = f"{run / (damaged or 'model')}".replace(
            "/model.safetensors", " is damaged or incomplete: model.safetensors"
        )
        assert (code, out) == (0, whole) and named in err
        assert {file: file.read_bytes() for file in files} == files
    assert "already finished" in train()[2] and "seed was 0, now 1" in train("seed=1")[2]

    (run / "mlflow.json").write_text('{"run_id": ')
    code, out, err = train("--json")
    assert code == 0 and "mlflow.json is damaged" in err and mlflow_run(tmp_path, out).metrics["test/accuracy"] > 0

    for lost in ("model", "checkpoints"):
        shutil.rmtree(run / lost)
    code, _, err = train()
    assert code == 2 and f"To train it again, remove {run / 'metrics.json'}" in err
    (run / "metrics.json").unlink()
    assert train()[0] == 0 and {file: file.read_bytes() for file in files} == files


@pytest.mark.slow
def test_a_finished_run_does_not_pass_for_one_of_another_precision(train):
    assert train("scale.precision=fp32")[0] == 0
    code, _, err = train("scale.precision=bf16")
    assert code == 0 and "finished in fp32, so scale.precision=bf16 changes nothing" in err
    assert not any("changes nothing" in train(f"scale.precision={same}")[2] for same in ("fp32", "auto"))


@pytest.mark.slow
def test_a_damaged_newest_checkpoint_is_named_and_the_run_goes_on_from_the_one_before(train, tmp_path):
    run = tmp_path / "run"
    train()
    history = (run / "history.jsonl").read_text()
    (run / "metrics.json").unlink()
    (run / "checkpoints/step-000000009/weights.safetensors").write_bytes(b"cut")
    code, _, err = train()
    assert code == 0 and "step-000000009/weights.safetensors" in err and "goes on from step 8" in err
    assert (run / "history.jsonl").read_text() == history


@pytest.mark.slow
def test_after_a_divergence_a_lower_rate_starts_again_and_loses_nothing(train, tmp_path):
    code, _, err = train("train.lr=1e12", "train.checkpoint_every=1")
    assert code == 1 and "Try a lower train.lr" in err
    before = (tmp_path / "run/history.jsonl").read_text()
    (tmp_path / "run/notes.txt").write_text("mine")
    code, out, err = train("train.lr=1e-3", "--json")
    assert code == 0 and "starts again (train.lr was" in err and mlflow_run(tmp_path, out).params["train.lr"] == "0.001"
    assert (tmp_path / "run/diverged-1/history.jsonl").read_text() == before
    assert (tmp_path / "run/notes.txt").exists() and train("train.lr=2e-3")[0] == 2


@pytest.mark.slow
def test_any_label_can_be_logged_and_registered(train, tmp_path):
    names = ["w/", "http://schema.org/true", "👍", "👎"]
    data = write_rows(tmp_path / "a.jsonl", [row | {"label": names[n % 4]} for n, row in enumerate(generate(200, 0))])
    settings = f"data={{train: {data}, validation: 60}}", "train.class_weights={w/: 2}", "mlflow.register=m"
    code, out, err = train(*settings, "--json")
    assert code == 0 and json.loads(out)["registered_version"] == 1, err
    assert len([key for key in mlflow_run(tmp_path, out).metrics if key.startswith("validation/f1_")]) == 4


def test_only_a_run_that_diverged_gives_way(recipe, tmp_path, process_group):
    with pytest.raises(RunError, match="diverged"):
        run_here(local_job(recipe, [f"output_dir={tmp_path}", "train.lr=1e12"]))
    assert "Training diverged" in (tmp_path / "diverged.txt").read_text()
    local_job(recipe, [f"output_dir={tmp_path}", "train.lr=1e12"])  # the same run, tried again
    assert not (tmp_path / "diverged.txt").exists() and not (tmp_path / "diverged-1").exists()
