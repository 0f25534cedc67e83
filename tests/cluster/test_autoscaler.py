"""Ray's real autoscaler, which starts its nodes as processes on this machine. Each test begins with no worker node."""

import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from cluster.local_cluster import AutoscalingCluster
from nli_dist import InputError
from nli_dist.config.max_nodes import MAX_NODES
from nli_dist.config.schema import Config
from tests.support.commands import run, write_recipe

pytestmark = pytest.mark.slow

CPU_NODES, GPU_NODES = (2, {"CPU": 1}), (2, {"CPU": 2, "GPU": 1})


def config(**scale):
    return Config.parse({"data": {"train": "x"}, "scale": scale})


@pytest.fixture
def on_empty_cluster(tmp_path):
    """Return a function that runs a command on a cluster that has no worker node yet."""
    with AutoscalingCluster([CPU_NODES]) as cluster:
        yield partial(run, cwd=tmp_path, env=cluster.client_environment)


def test_a_run_asks_for_its_nodes_and_says_what_auto_chose(on_empty_cluster, recipe, tmp_path):
    command = on_empty_cluster("train", write_recipe(tmp_path, recipe), "scale.workers=2", "--json")
    assert json.loads(command.out)["workers"] == 2
    assert "A run gets 2 workers with 1 CPU each. scale.use_gpu=auto found no GPU, and none that" in command.err


def test_a_search_runs_two_trials_at_once_and_shows_each(on_empty_cluster, recipe, tmp_path):
    search = "tune={concurrency: 2, space: {train.lr: {grid: [3e-3, 1e-3]}}}"
    command = on_empty_cluster("tune", write_recipe(tmp_path, recipe), search, "output_dir=search")
    folders = sorted((tmp_path / "search/trials").iterdir())
    began, ended = ([(own / name).stat().st_mtime for own in folders] for name in ("run.json", "metrics.json"))
    assert len(folders) == 2 and max(began) < min(ended) and "searching, 2 at a time" in command.err
    assert re.search(r"0/2; trial 0: [a-z][^;\n]*, 0:\d\d:\d\d", command.err)
    assert re.search(r"Trial 1 (finished|stopped) at step \d+ after 0:", command.err)


def test_gpu_nodes_are_asked_for_and_what_can_never_come_is_refused():
    """In a process of its own, since Ray keeps the first token that a process reads."""
    with AutoscalingCluster([CPU_NODES, GPU_NODES]) as cluster:
        script = f"from {__name__} import place_on_gpus; place_on_gpus()"
        env, root = os.environ | cluster.client_environment, Path(__file__).parents[2]
        done = subprocess.run([sys.executable, "-c", script], env=env, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def place_on_gpus():
    from nli_dist.cluster.connection import connect

    with connect(None):
        from nli_dist.cluster.placement import Placement, fit_or_explain, node_resources, runs_at_once
        from nli_dist.cluster.tasks import map_shards

        def gpus():
            return sum(node.get("GPU", 0) for node in node_resources())

        with pytest.raises(InputError, match=r"needs 3 workers with 1 CPU and 1 GPU each, but .* cannot grow to that"):
            fit_or_explain(config(use_gpu=True, workers=3))
        assert gpus() == 0

        placement = fit_or_explain(config())
        assert placement == Placement(1, True, 1, 2) and gpus() == 1
        assert placement.reasons == ("scale.use_gpu=auto found GPUs.", "scale.workers=auto found 1 GPU.")
        assert list(map_shards(lambda _: os.environ["CUDA_VISIBLE_DEVICES"], 1)) == [""], "it reserved no GPU"

        os.environ[MAX_NODES] = "2x1cpu,2x2cpu+1gpu"
        assert fit_or_explain(config()) == Placement(2, True, 1, 2) and gpus() == 2
        with pytest.raises(InputError, match="has at most 6 CPUs and 2 GPUs on 4 nodes"):
            fit_or_explain(config(workers=3))
        del os.environ[MAX_NODES]
        assert runs_at_once([config()], 10, is_explicit=False) == 2
