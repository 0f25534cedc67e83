"""Commands in buckets. The S3 server is behind a proxy that adds delay, 503s and cut connections."""

import os
from contextlib import suppress

import psutil
import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.io.storage import Location
from nli_dist.run import execute
from nli_dist.run.folder import RunFolder
from tests.support.commands import wait_for
from tests.support.jobs import local_job, run_here
from tests.support.proxy import FaultyProxy

pytestmark = pytest.mark.slow

MATHS = ["train.max_steps=12", "train.eval_every=4", "train.log_every=4", "train.lr=1e-3"]


@pytest.fixture
def proxy(s3, s3_environment, monkeypatch):
    with FaultyProxy(s3_environment["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def test_a_run_and_a_search_end_with_the_weights_that_they_have_on_disk(
    s3, proxy, recipe, trained, tmp_path, monkeypatch, caplog
):
    """The search also loses a trial's driver, and prepares its second trial only once the first has had a verdict."""
    from nli_dist.cluster.connection import connect

    monkeypatch.chdir(tmp_path)
    settings, on_disk = [*MATHS, "scale.cpus_per_worker=1", f"data.cache_dir={s3}/cache"], trained(*MATHS)
    first, prepare, killed = RunFolder(s3 / "search/trials/000"), execute.prepare, []

    def prepare_late(plan, *more):
        if plan.folder.root.name == "001" and not killed:
            wait_for(lambda: len(first.evaluations.read()) > 1, 300, "the first trial's second evaluation")
            killed.extend(own for own in psutil.process_iter() if is_trial_driver(own, cluster))
            killed[0].kill()
        return prepare(plan, *more)

    monkeypatch.setattr(execute, "prepare", prepare_late)
    with connect(Location.of(tmp_path / "ray.log"), 2):
        cluster = os.environ["RAY_AUTH_TOKEN"]
        assert not s3.exists()
        proxy.faults = 0.03
        nli_dist.train(recipe, [*settings, f"output_dir={s3}/run", "scale.backend=local"])
        space = "tune={concurrency: 2, space: {train.lr: {grid: [1e-3, 2e-3]}}}"
        result = nli_dist.tune(recipe, [*settings, space, f"output_dir={s3}/search"])

    assert "The driver of trial 0 was lost" in caplog.text and set(proxy.injected) == {"503", "cut", "cut midway"}
    assert result.trials[0]["status"] == "finished" and result.trials[1]["score"] is not None
    for folder in (s3 / "run", first.root):
        for name in ("model/model.safetensors", "history.jsonl", "evaluations.jsonl"):
            assert (folder / name).read() == (on_disk / name).read_bytes(), f"{folder}/{name}"


@pytest.mark.parametrize("store", ["gs", "az"], indirect=True)
def test_a_run_in_the_other_stores_ends_with_the_weights_that_it_has_on_disk(store, recipe, trained, monkeypatch):
    on_disk = trained(*MATHS)
    monkeypatch.delenv("NLI_DIST_CACHE")
    run_here(local_job(recipe, [*MATHS, f"output_dir={store}/run"]))
    for name in ("model/model.safetensors", "history.jsonl"):
        assert (store / "run" / name).read() == (on_disk / name).read_bytes()
    assert (store.bucket / "nli-dist-cache/tokens").is_folder()


def is_trial_driver(process, cluster):
    with suppress(psutil.Error):
        return "ImplicitFunc" in " ".join(process.cmdline()) and process.environ().get("RAY_AUTH_TOKEN") == cluster


def test_a_report_in_a_bucket_keeps_its_edits_and_a_table_leaves_nothing_in_a_cache_there(store, monkeypatch):
    monkeypatch.setenv("NLI_DIST_CACHE", str(store / "cache"))
    for seed in (0, 1):
        nli_dist.curate(generate(30, seed), out=str(store / "out"))
    assert (store / "cache").children(recursive=True) == []
    (store / "out/rows.jsonl").write(edited := (store / "out/rows.jsonl").read().replace(b"neutral", b"entailment"))
    with pytest.raises(nli_dist.InputError, match="was edited"):
        nli_dist.curate(generate(30, 2), out=str(store / "out"))
    assert (store / "out/rows.jsonl").read() == edited
