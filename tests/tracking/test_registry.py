"""Register, promote, roll back and serve, against a real `mlflow server` on PostgreSQL."""

import json
import os
import re
import shutil
import time
import uuid
from pathlib import Path

import pytest
import requests

import nli_dist
from cluster.local_cluster import free_port
from nli_dist.data.synthetic import generate
from nli_dist.run.identity import record_run
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.tracking import defaults
from nli_dist.tracking.registry import RegisteredModel
from tests.support.commands import write_recipe
from tests.support.proxy import FaultyProxy
from tests.support.servers import BIN, Server, answers
from tests.support.tiny import read_lines, texts, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def client(mlflow_server, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    return MlflowClient(mlflow_server.uri, mlflow_server.uri)


@pytest.fixture
def name():
    return f"model-{uuid.uuid4().hex[:6]}"


@pytest.fixture
def register(client, cli, trained, recipe, name, tmp_path):
    """Trains in this process, and lets `nli-dist train` find the run finished and register it."""

    def register(folder, *settings):
        overrides = [*settings, f"output_dir={folder}", f"mlflow.register={name}"]
        if not (tmp_path / folder).exists():
            plan = plan_run(resolve_config(recipe, overrides))
            shutil.copytree(trained(*settings), tmp_path / folder)
            record_run(plan.folder, plan.config, plan.fingerprints)
        code, out, err = cli("train", write_recipe(tmp_path, recipe), *overrides, "--json")
        assert code == 0, err
        return json.loads(out)

    register.uri = client.tracking_uri
    return register


def test_promote_refuse_promote_and_roll_back(register, client, cli, name, tmp_path):
    # A premise that says the label makes models that are plainly worse or better, on hard rows too.
    words = {"entailment": "red", "neutral": "green", "contradiction": "blue"}

    def rows(count, seed, known):
        """Each set has its own second word, so that no pair is in two of them."""
        second = ["boy", "girl", "chef", "farmer"][seed]
        return [
            row | {"premise": f"{words[row['label']] if row['label'] in known else 'man'} {second}"}
            for row in generate(count, seed)
        ]

    on = ["--on", write_rows(tmp_path / "gate.jsonl", rows(600, 3, words))]
    fair, good = (
        (
            f"data.train={write_rows(tmp_path / f'{len(known)}.jsonl', rows(600, 0, known))}",
            f"data.validation={write_rows(tmp_path / f'{len(known)}-dev.jsonl', rows(50, 1, known))}",
            "train.max_steps=100",
            "train.eval_every=100",
            "train.checkpoint_every=100",
        )
        for known in ([], list(words))
    )

    def aliases():
        return {alias: int(version) for alias, version in client.get_registered_model(name).aliases.items()}

    def tags(version):
        return client.get_model_version(name, version).tags

    first = register("fair", *fair)
    assert register("fair", *fair) == first and aliases() == {"challenger": 1}
    version = client.get_model_version(name, 1)
    assert (
        version.run_id == first["mlflow_run_id"]
        and version.tags["settings.train.max_steps"] == "100"
        and version.tags["fingerprint.train"]
    )
    assert float(version.tags["score.test/accuracy"]) == first["sets"]["test"]["accuracy"]

    assert cli("promote", name, *on, "--min", "gate.hard=0.99")[0] == 1 and aliases() == {"challenger": 1}
    assert cli("promote", name, *on, "--min", "gate=0.5")[0] == 0 and aliases() == {"challenger": 1, "champion": 1}
    assert cli("promote", name, *on)[0] == 1

    register("poor", "train.lr=1e-12", "train.max_steps=1")
    register("fair", *fair)  # an old run, run again, leaves `challenger` where it is
    code, out, _ = cli("promote", name, *on)
    assert (code, aliases()) == (1, {"challenger": 2, "champion": 1}) and "FAILED" in out and "is refused" in out
    assert tags(2)["promotion.decision"] == "refused" and any("interval" in value for value in tags(2).values())

    register("good", *good)
    code, out, _ = cli("promote", name, *on, "--dry-run", "--json")
    assert (code, json.loads(out)["decision"], aliases()["champion"]) == (
        0,
        "promoted",
        1,
    ) and "promotion.decision" not in tags(3)
    expected = nli_dist.evaluate("fair", on[1])["sets"]["gate"]
    assert json.loads(out)["checks"][0]["values"]["hard_n"] == expected["hard"]["n"], (
        "the champion's expert decides what is hard"
    )
    assert cli("promote", name, *on)[0] == 0 and aliases()["champion"] == 3
    assert cli("promote", name, *on, "--version", 2, "--force")[0] == 0
    assert (aliases()["champion"], tags(2)["promotion.decision"]) == (2, "forced")

    for champion in (3, 1):
        assert cli("rollback", name)[0] == 0 and aliases()["champion"] == champion
    code, _, err = cli("rollback", name)
    assert (code, aliases()["champion"]) == (1, 1) and "no earlier champion" in err
    assert nli_dist.evaluate(f"models:/{name}@champion", on[1])["sets"]["gate"] == expected
    for arguments in (
        ["promote", "absent", *on],
        ["promote", name, "--version", 9, *on],
        ["predict", f"models:/{name}@absent", on[1]],
    ):
        assert cli(*arguments)[0] == 2


# Stands in for a machine with only the model's own requirements: nli_dist must come from the model's copy.
BARE_MACHINE = """
import sys
sys.modules.update(dict.fromkeys(["ray", "deepspeed", "datasets", "optuna", "typer", "ruamel", "openpyxl", "kubernetes"]))
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
"""


def test_the_served_champion_gives_trainings_probabilities(register, cli, recipe, name, tmp_path):
    result = register("run", "method.name=ldcrn", "debias={rule: void, strength: 0.4}")
    assert cli("promote", name, "--on", recipe["data"]["validation"], "--force")[0] == 0  # it is hardly trained
    rows = read_lines(Path(recipe["data"]["validation"]))
    model = nli_dist.load_model("run")
    expected, undebiased = model.predict(*texts(rows)), model.predict(*texts(rows), strength=0)
    shutil.rmtree(tmp_path / "run")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(BARE_MACHINE)
    port = free_port()
    command = [
        BIN / "mlflow",
        "models",
        "serve",
        "-m",
        f"models:/{name}@champion",
        "--env-manager",
        "local",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    env = {"PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-hub")}

    def ask(records, **params):
        return requests.post(
            f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records, "params": params}, timeout=60
        )

    with Server(command, tmp_path, lambda: answers(f"http://127.0.0.1:{port}/ping"), env):
        pairs = [{key: row[key] for key in ("premise", "hypothesis")} for row in rows]
        served = ask(pairs).json()["predictions"]
        for found, wanted in zip(
            served + ask(pairs, strength=0).json()["predictions"], expected + undebiased, strict=True
        ):
            assert found["label"] == wanted["label"] and found["probabilities"] == pytest.approx(
                wanted["probabilities"], abs=1e-5
            )
        for response, message in (
            (ask([{"premise": "A man."}]), "hypothesis"),
            (ask([{"premise": "A man.", "hypothesis": " "}]), "hypothesis of pair 1 must be text"),
            (ask([pairs[0], {"premise": None, "hypothesis": "A man."}]), "premise"),
            (ask(pairs, strength=-2.0), "must be 0 or more"),
            (ask(pairs, rule="viod", strength=1.0), "Did you mean 'void'"),
        ):
            assert 400 <= response.status_code < 500 and message in response.json()["message"]

    # Training kept sums of the probabilities that it measured.
    measured = result["sets"]["validation"]["hypothesis_length"].values()
    for label in model.labels:
        total = sum(bucket["n"] * bucket["probabilities"][label] for bucket in measured if bucket["n"])
        assert sum(row["probabilities"][label] for row in served) / len(rows) == pytest.approx(
            total / len(rows), abs=1e-5
        )

    import mlflow

    stored = Path(
        mlflow.artifacts.download_artifacts(
            f"models:/{name}/1", dst_path=tmp_path / "copy", tracking_uri=register.uri, registry_uri=register.uri
        )
    )
    requirements = (stored / "requirements.txt").read_text().split()
    assert all(re.fullmatch(r"[\w-]+==[\d.]+", line) for line in requirements) and not any(
        line.startswith(("ray", "deepspeed")) for line in requirements
    )
    assert (
        (stored / "input_example.json").exists()
        and "strength" in (stored / "MLmodel").read_text()
        and not list(stored.rglob("*.pkl"))
    )


def test_a_password_in_mlflows_address_is_never_shown(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    code, _, err = cli("rollback", "any")
    assert code == 1 and "MLflow at http://127.0.0.1" in err and "hunter2" not in err


def test_a_login_in_mlflows_address_is_stored_nowhere_and_promoting_on_a_table_caches_nothing(
    register, client, name, tmp_path, monkeypatch
):
    password = uuid.uuid4().hex  # A fixed word might be in the package's code, which is stored with the model.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", os.environ["MLFLOW_TRACKING_URI"].replace("://", f"://me:{password}@"))
    register("run")
    version = client.get_model_version(name, "1")
    client.download_artifacts(version.run_id, "", str(tmp_path))
    stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert list(tmp_path.rglob("MLmodel")) and not any(password.encode() in content for content in stored)
    assert password not in repr(version) + repr(client.get_run(version.run_id))
    monkeypatch.setenv("NLI_DIST_CACHE", str(tmp_path / "new-cache"))
    nli_dist.promote(name, generate(40, 3), dry_run=True)
    assert list((tmp_path / "new-cache").iterdir()) == []


def test_a_minimum_names_a_slice_by_itself_and_a_wrong_path_is_refused_before_scoring(
    register, cli, name, tmp_path, monkeypatch
):
    register("run")
    rows = [row | {"meta.desk": "ab"[n % 2] + ".1"} for n, row in enumerate(generate(40, 3))]
    command = ["promote", name, "--on", f"dev={write_rows(tmp_path / 'dev.jsonl', rows)}", "--dry-run", "--json"]
    command.append("--force")  # the model is hardly trained, so it does not beat the commonest label
    wanted = nli_dist.evaluate("run", "dev.jsonl", slices=["meta.desk"])["sets"]["dev"]["slices"]["meta.desk"]["a.1"]
    for path in ("dev.slices.meta.desk.a.1", "dev.meta.desk.a.1"):
        code, out, err = cli(*command, "--min", f"{path}=0")
        assert code == 0 and json.loads(out)["checks"][0]["values"]["score"] == wanted["accuracy"], err
    monkeypatch.setattr("nli_dist.commands.promote.command.score_rows", None)
    for path, message in {
        "deb": "Did you mean 'dev'",
        "dev.macro_f2": "Did you mean 'macro_f1'",
        "dev.slices.meta.desk.c": "Choose from: a.1, b.1",
        "dev.genre.fiction": "no column 'genre'",
        "dev.labels": "not one score",
    }.items():
        code, _, err = cli(*command, "--min", f"{path}=0.5")
        assert code == 2 and message in err, err


@pytest.fixture
def delays(client, monkeypatch):
    """Reach MLflow through a proxy. A request whose path holds a key of the returned dict waits that many seconds."""
    delays = {}
    with FaultyProxy(client.tracking_uri, delay=0) as proxy:

        class Handler(proxy.RequestHandlerClass):
            def parse_request(self):
                is_valid = super().parse_request()
                self.headers.replace_header("Host", proxy.upstream)
                if self.headers["Transfer-Encoding"]:  # Only an empty file is sent in chunks.
                    assert self.rfile.read(5) == b"0\r\n\r\n"
                    del self.headers["Transfer-Encoding"]
                time.sleep(sum(seconds for part, seconds in delays.items() if part in self.path))
                return is_valid

        proxy.RequestHandlerClass = Handler
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url)
        yield delays


def test_files_may_take_longer_than_other_calls_unless_the_user_sets_a_limit(register, delays, name, monkeypatch):
    monkeypatch.setattr(defaults, "CALL_SECONDS", 3)
    delays.update({"model/model.safetensors": 3.5, "/report.html": 3.5})
    assert register("run")["registered_version"] == 1
    assert nli_dist.load_model(f"models:/{name}/1").labels == nli_dist.load_model("run").labels
    assert RegisteredModel(name).run_file(1, "report.html") == Path("run/report.html").read_bytes()

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with pytest.raises(nli_dist.RunError):
        nli_dist.load_model(f"models:/{name}/1")


def test_a_small_call_fails_soon_even_in_a_download_unless_the_user_allows_more(delays, name, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(defaults, "CALL_SECONDS", 1)
    delays["registered-models"] = 1.5
    with pytest.raises(nli_dist.RunError, match="registered-models/alias"):
        nli_dist.load_model(f"models:/{name}@challenger")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    with pytest.raises(nli_dist.InputError, match="not found"):  # This is the server's answer.
        nli_dist.load_model(f"models:/{name}@challenger")
