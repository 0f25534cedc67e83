"""Files on a real S3 server, behind a proxy that adds delay, 503s and cut connections."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.io.storage import Location
from nli_dist.run import execute
from nli_dist.run.folder import RunFolder
from tests.support.commands import wait_for
from tests.support.proxy import FaultyProxy

pytestmark = pytest.mark.slow


@pytest.fixture
def proxy(s3, s3_environment, monkeypatch):
    with FaultyProxy(s3_environment["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def test_a_file_that_is_being_replaced_is_read_whole(s3, proxy):
    file, versions = s3 / "file.json", [{"text": "x" * size} for size in (10, 500, 60)]
    file.write_json(versions[0])
    with ThreadPoolExecutor(1) as pool:
        writing, reads = pool.submit(lambda: [file.write_json(version) for version in versions * 12]), []
        while not writing.done():
            reads.append(file.read_json())
        writing.result()
    assert all(read in versions for read in reads) and len({str(read) for read in reads}) > 1


def test_an_interrupted_write_leaves_the_old_file_or_none(s3):
    (s3 / "old").write(b"whole")
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), (s3 / name).writer() as stream:
            stream.write(b"a part")
            raise KeyboardInterrupt
    assert (s3 / "old").read() == b"whole" and not (s3 / "new").exists()


def test_a_large_file_travels_in_a_few_requests(s3, proxy):
    content = random.Random(0).randbytes(40_000_000)
    (s3 / "large").write(content)
    proxy.requests.clear()
    assert (s3 / "large").read() == content and len(proxy.requests) <= 5


def test_every_operation_outlasts_503s_and_cut_connections(s3, proxy):
    assert not s3.exists()
    proxy.faults, proxy.delay = 0.15, 0
    for number in range(8):
        content, file, moved = bytes([number]) * 50_000, s3 / f"a/{number}", s3 / f"b/{number}"
        file.write(content)
        assert file.read() == content and (s3 / "a").children() == [file]
        file.move_to(moved)
        with moved.open() as stream:
            assert stream.read_at(100, 49_000) == content[:100]
    (s3 / "b").delete()
    assert s3.children(recursive=True) == [] and set(proxy.injected) == {"503", "cut", "cut midway"}
    with pytest.raises(FileNotFoundError):
        (s3 / "b/0").read()


def test_requests_are_signed_for_the_buckets_own_region(s3, proxy):
    proxy.region = "eu-north-1"
    (s3 / "file").write(b"x")
    assert (s3 / "file").exists() and (s3 / "file").read() == b"x"
    assert [signed.split("/")[2] for *_, signed in proxy.requests] == ["us-east-1", *["eu-north-1"] * 3]


def test_a_run_and_a_search_end_with_the_weights_that_they_have_on_disk(
    s3, proxy, recipe, trained, tmp_path, monkeypatch, caplog
):
    """The search also loses a trial's driver, and prepares its second trial only once the first has had a verdict."""
    from nli_dist.cluster.connection import connect

    monkeypatch.chdir(tmp_path)
    maths = ["train.max_steps=12", "train.eval_every=4", "train.log_every=4", "train.lr=1e-3"]
    settings, on_disk = [*maths, "scale.cpus_per_worker=1", f"data.cache_dir={s3}/cache"], trained(*maths)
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
        nli_dist.train(recipe, [*settings, f"output_dir={s3}/run"])
        space = "tune={concurrency: 2, space: {train.lr: {grid: [1e-3, 2e-3]}}}"
        result = nli_dist.tune(recipe, [*settings, space, f"output_dir={s3}/search"])

    assert "The driver of trial 0 was lost" in caplog.text and set(proxy.injected) == {"503", "cut", "cut midway"}
    assert result.trials[0]["status"] == "finished" and result.trials[1]["score"] is not None
    for folder in (s3 / "run", first.root):
        for name in ("model/model.safetensors", "history.jsonl", "evaluations.jsonl"):
            assert (folder / name).read() == (on_disk / name).read_bytes(), f"{folder}/{name}"


def is_trial_driver(process, cluster):
    with suppress(psutil.Error):
        return "ImplicitFunc" in " ".join(process.cmdline()) and process.environ().get("RAY_AUTH_TOKEN") == cluster


def test_a_report_on_s3_keeps_its_edits_and_a_table_leaves_nothing_in_a_cache_there(s3, monkeypatch):
    monkeypatch.setenv("NLI_DIST_CACHE", str(s3 / "cache"))
    for seed in (0, 1):
        nli_dist.curate(generate(30, seed), out=str(s3 / "out"))
    assert (s3 / "cache").children(recursive=True) == []
    (s3 / "out/rows.jsonl").write(edited := (s3 / "out/rows.jsonl").read().replace(b"neutral", b"entailment"))
    with pytest.raises(nli_dist.InputError, match="was edited"):
        nli_dist.curate(generate(30, 2), out=str(s3 / "out"))
    assert (s3 / "out/rows.jsonl").read() == edited
