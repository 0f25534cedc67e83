"""Several Ray nodes, a real S3 server and a real `mlflow server`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nli_dist
from nli_dist.data.synthetic import generate
from nli_dist.run.folder import RunFolder
from tests.support.commands import Command, run, write_recipe
from tests.support.servers import S3_SECRET
from tests.support.tiny import read_lines, write_rows

pytestmark = pytest.mark.slow

STEPS = 400
# The notice that a cloud gives before it takes a spot node.
PRE_EMPT = """
import os, time, ray
from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION
gcs = ray._raylet.GcsClient(os.environ["RAY_ADDRESS"])
(node,) = (node for node in gcs.get_all_node_info().values() if not node.is_head_node)
assert gcs.drain_node(node.node_id.hex(), DRAIN_NODE_REASON_PREEMPTION, "spot", int(time.time() * 1000) + 120_000)[0]
"""


def test_a_large_set_is_read_on_the_nodes_as_the_driver_would_read_it(two_nodes, tmp_path):
    for part in range(3):
        write_rows(tmp_path / f"part-{part}.jsonl", generate(1500, part))
    script = """
import logging
from nli_dist.config.read_options import ReadOptions
from nli_dist.io.cache import Cache
from nli_dist.data.rows import load_rows
from nli_dist.io.readers.sources import resolve
from nli_dist.cluster import large_sets as reading
reading.LEAST_BYTES = 0
logging.getLogger("nli_dist").addHandler(logging.FileHandler("said"))
logging.getLogger("nli_dist").setLevel(logging.INFO)
alone = load_rows(resolve("part-*"), ReadOptions(), Cache.at("alone"))
spread = load_rows(resolve("part-*"), ReadOptions(), Cache.at("spread"), spread=reading.read_on_cluster)
assert list(spread.shards) == list(alone.shards)
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | two_nodes.client_environment, check=True
    )
    assert "on the cluster, in 3 pieces" in (tmp_path / "said").read_text()


def test_a_run_on_s3_loses_a_spot_node_and_mlflow_and_finishes(two_nodes, s3, mlflow_server, recipe, trained, tmp_path):
    from mlflow import MlflowClient

    maths = [
        "method.name=multihead",
        "train.dropout=0",
        "train.batch_size=32",  # enough for `auto` to use both nodes
        "train.lr=3e-4",
        f"train.max_steps={STEPS}",
        "train.eval_every=50",
        "train.checkpoint_every=20",
    ]
    for name, file in (("train", recipe["data"]["train"]), ("test", recipe["data"]["test"]["test"])):
        (s3 / f"data/{name}.jsonl").write(Path(file).read_bytes())
    places = [
        f"output_dir={s3}/run",
        f"data.train={s3}/data/tr*.jsonl",
        f"data.test.test={s3}/data/test.jsonl",
        f"data.cache_dir={s3}/cache",
        "scale.max_failures=0",
    ]
    env = two_nodes.client_environment | {"MLFLOW_TRACKING_URI": mlflow_server.uri}
    folder = RunFolder(s3 / "run")

    with Command("train", write_recipe(tmp_path, recipe), *maths, *places, "--json", cwd=tmp_path, env=env) as command:
        command.until(lambda: len(folder.history.read()) > 30, "step 30")
        assert "starting 2 workers" in command.err
        subprocess.run([sys.executable, "-c", PRE_EMPT], env=os.environ | env, check=True)
        mlflow_server.stop()
        try:
            saved = command.until(
                lambda: re.search(r"pre-empted, so the run saved step (\d+)", command.err), "it saved"
            )
            assert (folder.checkpoints / f"step-{int(saved[1]):09d}/state.json").exists()
            assert folder.history.read()[-1]["step"] == int(saved[1])
            two_nodes.kill_node(two_nodes.nodes[1])
            command.until(lambda: "when MLflow is back" in command.err, "it missed MLflow")
        finally:
            mlflow_server.start()
        result = json.loads(command.ends().out)

    assert "A worker was lost" not in command.err and result["workers"] == 1
    history, alone = folder.history.read(), read_lines(trained(*maths) / "history.jsonl")
    assert [line["step"] for line in history] == list(range(1, STEPS + 1))
    assert [line["loss"] for line in history] == pytest.approx([line["loss"] for line in alone], rel=1e-3)
    client = MlflowClient(mlflow_server.uri)
    assert sorted(point.step for point in client.get_metric_history(result["mlflow_run_id"], "loss")) == list(
        range(1, STEPS + 1)
    )
    assert client.get_run(result["mlflow_run_id"]).info.status == "FINISHED"
    assert (
        nli_dist.evaluate(f"{s3}/run", f"{s3}/data/test.jsonl")["sets"]["test"]["confusion"]
        == result["sets"]["test"]["confusion"]
    )
    assert not any(S3_SECRET.encode() in file.read() for file in s3.children(recursive=True))
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.yaml"]


def test_a_run_that_can_never_fit_says_what_it_needs(two_nodes, recipe, tmp_path):
    command = run(
        "train",
        write_recipe(tmp_path, recipe),
        "scale={workers: 2, use_gpu: true}",
        cwd=tmp_path,
        env=two_nodes.client_environment,
        code=2,
    )
    assert "needs 2 workers with 1 CPU and 1 GPU each, but the cluster has" in command.err and "0 GPUs" in command.err


def test_a_folder_that_a_node_cannot_see_is_refused(two_nodes, recipe, tmp_path):
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(tmp_path)]
    if os.uname().sysname != "Linux" or subprocess.run([*hide, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    two_nodes.add_node(hide)
    command = run(
        "train",
        write_recipe(tmp_path, recipe),
        "output_dir=run",
        cwd=tmp_path,
        env=two_nodes.client_environment,
        code=2,
    )
    assert f"cannot see output_dir={tmp_path}/run. Use an s3:// URI" in command.err
