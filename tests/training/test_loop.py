"""The loop, its checkpoints and its faults, on real DeepSpeed in this process."""

import json
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from nli_dist import InputError, RunError, evaluate, predict
from nli_dist.run.events import CheckpointTaken, Evaluated, StepLogged, StepsTaken
from nli_dist.run.identity import record_run
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.loop import read_rows_here
from nli_dist.training.worker import train_worker
from tests.support.jobs import ALONE, Crash, Recording, assert_same_weights, crashing, last_weights, local_job, run_here
from tests.support.stages import stages_taken
from tests.support.tiny import read_lines, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("process_group")]


@pytest.fixture
def job(recipe, tmp_path):
    return lambda name, *overrides: local_job(recipe, [f"output_dir={tmp_path / name}", *overrides])


def without_timing(metrics):
    return {key: value for key, value in metrics.items() if key not in ("pairs_per_second", "data_wait_share")}


def test_a_run_leaves_its_history_metrics_and_best_model(trained):
    folder = trained("method.name=ldcrn")
    history, metrics = read_lines(folder / "history.jsonl"), json.loads((folder / "metrics.json").read_text())
    assert [line["step"] for line in history] == list(range(1, 19))
    assert set(history[0]) == {"step", "loss", "fused_loss", "pair_loss", "hypothesis_loss", "grad_norm", "lr"}
    assert [line["lr"] for line in history[:4]] == pytest.approx([0, 1.5e-3, 3e-3, 3e-3 * 15 / 16])
    evaluations = read_lines(folder / "evaluations.jsonl")
    best = max(evaluations, key=lambda line: line["accuracy"])
    assert [line["step"] for line in evaluations] == [5, 10, 15, 18] and metrics["best_step"] == best["step"]
    assert metrics["sets"]["validation"]["frontier"]["none"][0]["accuracy"] == best["accuracy"]
    assert (metrics["steps"], metrics["sets"]["test"]["n"], metrics["sets"]["test"]["skipped"]) == (18, 97, 2)
    assert metrics["debias"]["rule"] in ("void", "branch", "pair") and metrics["pairs_per_second"] > 0
    assert {file.suffix for file in (folder / "model").rglob("*") if file.is_file()} == {".json", ".safetensors"}
    kept = sorted(entry.name for entry in (folder / "checkpoints").iterdir())
    assert kept[-2:] == ["step-000000016", "step-000000018"] and len(kept) <= 4


def test_a_worker_reports_what_it_writes_and_ends_on_the_rate_that_the_run_records(job):
    run, channel = job("run"), Recording()
    train_worker(run, ALONE, channel=channel)

    def reported(kind):
        return [event for event in channel.events if isinstance(event, kind)]

    assert [{"step": each.step, **each.values} for each in reported(StepLogged)] == run.folder.history.read()
    assert [{"step": each.step, **each.scores} for each in reported(Evaluated)] == run.folder.evaluations.read()
    assert [each.step for each in reported(CheckpointTaken)] == [4, 8, 12, 16, 18]
    assert reported(StepsTaken)[-1].pairs_per_second == run.folder.metrics.read_json()["pairs_per_second"]


def test_test_data_changes_nothing_that_is_fitted(trained, recipe):
    ordinary, other = (
        trained("method.name=ldcrn", *more) for more in ([], [f"data.test.test={recipe['data']['train']}"])
    )
    for name in ("model/nli_dist.json", "model/model.safetensors", "model/expert/expert.safetensors"):
        assert (ordinary / name).read_bytes() == (other / name).read_bytes()


@pytest.mark.parametrize("overrides", [["method.name=ldcrn"], ["debias={rule: expert, strength: 0.33}"]])
def test_the_saved_model_scores_as_training_measured(trained, recipe, overrides):
    folder = trained(*overrides)
    metrics, scored = json.loads((folder / "metrics.json").read_text()), evaluate(folder, recipe["data"]["test"])
    assert (scored["debias"], scored["sets"]["test"]) == (metrics["debias"], metrics["sets"]["test"])


@pytest.mark.parametrize(
    ("stage", "settings"),
    [  # one worker takes a stage above 0 only with offload or in fp16
        (0, "method.name=ldcrn train.accumulate=2 train.checkpoint_every=2"),
        (2, "scale.offload_optimizer=true"),
        (3, "method.name=multihead scale.offload_optimizer=true"),
        (0, "scale.precision=bf16"),
        (2, "scale.precision=bf16 scale.offload_optimizer=true"),
        (3, "scale.precision=bf16 scale.offload_optimizer=true"),
    ],
)
def test_a_resumed_run_is_the_uninterrupted_run_with_dropout_on(job, stage, settings):
    settings = [f"scale.zero_stage={stage}", *settings.split()]
    whole, broken = job("whole", *settings), job("broken", *settings)
    with stages_taken() as taken:
        expected = run_here(whole)
        for batch in (7, 14):
            with pytest.raises(Crash):
                run_here(broken, crashing(read_rows_here, batch))
            assert Checkpoints(broken.folder.checkpoints).steps()
        assert without_timing(run_here(broken)) == without_timing(expected)
    assert broken.folder.history.read() == whole.folder.history.read()
    assert broken.folder.evaluations.read() == whole.folder.evaluations.read()
    assert_same_weights(last_weights(broken), last_weights(whole))
    assert taken == [stage] * 4


@pytest.mark.parametrize("settings", ["scale.offload_optimizer=true", "scale.precision=bf16"])
def test_offload_and_bf16_follow_the_plain_run(trained, settings):
    plain, other = (read_lines(trained("train.dropout=0", *more) / "history.jsonl") for more in ([], [settings]))
    for key in ("loss", "grad_norm"):
        assert [line[key] for line in other[:5]] == pytest.approx(
            [line[key] for line in plain[:5]], rel=0.1 if "bf16" in settings else 1e-4
        )


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs g++ on CPU")
def test_compiled_layers_train_the_same_weights(job):
    plain, compiled = (job(str(on), "train.dropout=0", f"scale.compile={on}") for on in (False, True))
    run_here(plain)
    with torch.profiler.profile() as profile:
        run_here(compiled)
    assert any("CompiledFunctionBackward" in event.key for event in profile.key_averages())
    # A key's bias has no true gradient, as in the parity test.
    found, expected = ({k: v for k, v in last_weights(run).items() if "key.bias" not in k} for run in (compiled, plain))
    assert_same_weights(found, expected, atol=1e-4)


def test_a_worker_starts_without_importing_mlflow_and_can_still_import_it():
    code = (
        "import sys, torch, nli_dist.training.engine, nli_dist.training.deepspeed_adapter as z; "
        "z.import_deepspeed(torch.device('cpu'))"
    )
    code += "; assert 'mlflow' not in sys.modules; import mlflow"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_early_stopping_counts_across_a_resume(job):
    settings = ["train.lr=1e-12", "train.eval_every=2", "train.patience=3", "train.checkpoint_every=1"]
    stalled = job("stalled", *settings)
    with pytest.raises(Crash):
        run_here(stalled, crashing(read_rows_here, 5))
    metrics = run_here(stalled)
    assert (metrics["steps"], metrics["best_step"], metrics["stopped"]) == (8, 2, "patience")


def test_a_checkpoint_or_history_line_cut_short_is_passed_over(job, trained):
    broken = job("broken")
    with pytest.raises(Crash):
        run_here(broken, crashing(read_rows_here, 10))
    root = Path(broken.folder.root.path)
    (root / "checkpoints/step-000000008/state.json").unlink()
    (root / "checkpoints/step-000000008/optimizer.safetensors").write_bytes(b"cut")
    with (root / "history.jsonl").open("a") as history:
        history.write('{"step": 11, "lo')
    run_here(broken)
    assert (root / "history.jsonl").read_text() == (trained() / "history.jsonl").read_text()


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(job):
    diverging = job("nan", "train.lr=1e12", "train.warmup_steps=1", "train.checkpoint_every=1")
    with pytest.raises(RunError, match=r"Training diverged.*step \d"):
        run_here(diverging)
    assert all(tensor.isfinite().all() for tensor in last_weights(diverging).values())
    assert not diverging.folder.metrics.exists()


def test_a_disk_that_takes_no_more_stops_the_run_and_it_resumes_later(job, trained):
    cramped = job("cramped")
    with pytest.raises(Crash):
        run_here(cramped, crashing(read_rows_here, 6))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    weights = (trained() / "model/model.safetensors").stat().st_size
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (int(weights * 1.5), limits[1])
    )  # the weights fit; AdamW's moments do not
    try:
        with pytest.raises(RunError, match="is full"):
            run_here(cramped)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Checkpoints(cramped.folder.checkpoints).steps() == [4]
    run_here(cramped)
    assert_same_weights(
        *(
            safetensors.torch.load_file(Path(str(f)) / "model/model.safetensors")
            for f in (cramped.folder.root, trained())
        )
    )


def test_only_settings_that_keep_the_maths_may_change_on_resume(job, recipe, tmp_path):
    started = job("run")

    def plan(*overrides):
        return plan_run(resolve_config(recipe, [f"output_dir={tmp_path / 'run'}", *overrides]))

    record_run(started.folder, started.config, plan().fingerprints)
    with pytest.raises(Crash):
        run_here(started, crashing(read_rows_here, 5))
    rows = read_lines(Path(recipe["data"]["train"]))
    plan(
        "scale={workers: 3, zero_stage: 0}",
        "train.log_every=7",
        f"data.train={write_rows(tmp_path / 'moved.jsonl', rows)}",
    )
    refused = {
        "train.lr=0.1": "train.lr was 0.003, now 0.1",
        "method.name=ldcrn": 'method.name was "baseline", now "ldcrn". Choose',
        f"data.train={write_rows(tmp_path / 'fewer.jsonl', rows[1:])}": "data.train has changed",
    }
    for override, message in refused.items():
        with pytest.raises(InputError) as error:
            plan(override)
        assert message in str(error.value)


@pytest.mark.parametrize("architecture", ["electra", "albert"])
def test_other_encoders_and_labels_train_and_load(job, encoders, recipe, tmp_path, architecture):
    renamed = [
        row | {"label": "Same" if row["label"] == "entailment" else "other"}
        for row in read_lines(Path(recipe["data"]["train"]))
    ]
    data = write_rows(tmp_path / "pairs.jsonl", renamed)
    other = job(
        "other",
        f"encoder={encoders(architecture)}",
        "method.name=ldcrn",
        f"data={{train: {data}, test: {{all: {data}}}}}",
    )
    metrics = run_here(other)
    assert (metrics["packed"], list(metrics["sets"]["all"]["labels"])) == (architecture == "electra", ["other", "same"])
    assert evaluate(other.folder.root.path, {"all": data})["sets"]["all"] == metrics["sets"]["all"]
    assert metrics["sets"]["validation"]["n"] == 40 and torch.is_grad_enabled()


@pytest.mark.parametrize("score", ["macro_f1", "worst_slice"])
def test_a_checkpoint_can_be_chosen_by_macro_f1_or_the_worst_slice(job, recipe, tmp_path, score):
    from sklearn.metrics import f1_score

    rows = [row | {"desk": "abc"[n % 3]} for n, row in enumerate(read_lines(Path(recipe["data"]["validation"])))]
    data = f"data={{train: {recipe['data']['train']}, validation: {write_rows(tmp_path / 'dev.jsonl', rows)}}}"
    chosen = job("run", data, f"train.select_by={score}", "data.slices=[desk]", "train.eval_every=2")
    best_step, lines = run_here(chosen)["best_step"], chosen.folder.evaluations.read()
    best = max(lines, key=lambda line: line[score])
    gold, found = [row["label"] for row in rows], [line["label"] for line in predict(tmp_path / "run", rows)]
    by_desk = [np.mean(np.equal(gold, found)[desk::3]) for desk in range(3)]
    assert best_step == best["step"]
    assert (best["macro_f1"], best["worst_slice"]) == pytest.approx(
        (f1_score(gold, found, average="macro"), min(by_desk))
    )


def test_the_worst_slice_needs_slices(job):
    with pytest.raises(InputError, match=r"worst_slice needs a column.*data\.slices"):
        job("run", "train.select_by=worst_slice")
