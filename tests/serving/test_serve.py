"""`nli-dist serve`, and how it follows an alias in a real registry."""

import ipaddress
import json
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import groupby
from pathlib import Path

import pytest
import requests

import nli_dist
from cluster.local_cluster import free_port
from nli_dist.serving.defaults import TOKEN_VARIABLE
from nli_dist.serving.metrics import Metrics, MetricsStore
from nli_dist.serving.settings import ServerSettings
from nli_dist.serving.versions import Follower, ModelSource
from nli_dist.tracking.client import new_client
from nli_dist.tracking.registry import RegisteredModel, download
from tests.support.commands import Command
from tests.support.own import readme_block
from tests.support.serving import PAIR, TOKEN, register, total

pytestmark = pytest.mark.slow
CHAMPION = "models:/nli@champion"


@pytest.fixture(scope="module")
def versions(trained, tmp_path_factory):
    """Register two models that answer differently, and return the probabilities of each by its version."""
    folder, found = tmp_path_factory.mktemp("registry"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        for number, run in enumerate([trained(), trained("method.name=ldcrn")], 1):
            register(run, folder / str(number))
            found[number] = nli_dist.load_model(run).predict([PAIR["premise"]], [PAIR["hypothesis"]])[0][
                "probabilities"
            ]
        assert found[1] != pytest.approx(found[2], abs=1e-4)
        yield found


@pytest.fixture
def registry(versions):
    model = RegisteredModel("nli")
    model.set_champion(1, model.alias("champion"))
    return model


def test_a_promotion_and_a_rollback_take_effect_under_load_and_no_request_fails(versions, registry, tmp_path):
    port, stopped, seen = free_port(), threading.Event(), [[] for _ in range(4)]
    url, login = f"http://127.0.0.1:{port}", {"Authorization": f"Bearer {TOKEN}"}

    def send(numbers):
        while not stopped.wait(0.02):
            response = requests.post(f"{url}/predict", json={"records": [PAIR]}, headers=login, timeout=120)
            assert response.status_code == 200, response.text
            numbers.append(number := response.json()["model"]["version"])
            assert response.json()["results"][0]["probabilities"] == pytest.approx(versions[number], abs=1e-5)

    with Command(
        "serve", CHAMPION, "--port", port, "--max-queue", 8, cwd=tmp_path, env={TOKEN_VARIABLE: TOKEN}
    ) as server:
        server.until(lambda: f"Serving version 1 of nli at {url}" in server.err, "it served")
        assert requests.post(f"{url}/predict", json={"records": [PAIR]}, timeout=120).status_code == 401
        with ThreadPoolExecutor(len(seen)) as pool:
            clients = [pool.submit(send, numbers) for numbers in seen]

            def wait_for_version(number):
                server.until(
                    lambda: any(c.done() for c in clients) or all(s[-1:] == [number] for s in seen), "a switch"
                )

            try:
                wait_for_version(1)
                registry.set_champion(2, 1)
                wait_for_version(2)
                nli_dist.rollback("nli")
                wait_for_version(1)
            finally:
                stopped.set()
        assert [client.result() for client in clients] and all([n for n, _ in groupby(s)] == [1, 2, 1] for s in seen)
        page = requests.get(f"{url}/metrics", headers=login, timeout=120).text
        assert total(page, "requests_total", status="200") == sum(map(len, seen))
        assert total(page, "model_info") == total(page, "model_info", name="nli", version="1") == 1
        server.until(lambda: "Now serving version 2" in server.err, "it told of the promotion")

        block = readme_block("Serving a model").replace("http://127.0.0.1:8000", url)
        curl = block[block.index("curl") :].replace("There was music", "A man is singing")  # It knows few words.
        curl = curl.replace("curl", f"curl --oauth2-bearer {TOKEN}")
        first, second = json.loads(subprocess.check_output(["sh", "-c", curl]))["results"]
        assert (first["id"], first["error"], len(first["evidence"])) == ("c1", None, 2)
        assert (second["id"], second["label"]) == ("c2", None) and "premise of pair 2" in second["error"]

        sockets = [each for process in server.processes() for each in process.net_connections()]
        addresses = {ipaddress.ip_address(each.laddr.ip) for each in sockets if each.status == "LISTEN"}
        assert addresses and all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses)
        long = {"records": [PAIR | {"premise": "A man is in the park. " * 10_000}]}
        with ThreadPoolExecutor() as pool:  # One runs and one waits, so a 503 shows that another is in progress.
            sent = [
                pool.submit(requests.post, f"{url}/predict", json=long, headers=login, timeout=120) for _ in range(3)
            ]
            assert next(as_completed(sent)).result().status_code == 503
            server.process.send_signal(signal.SIGTERM)
        assert 200 in [each.result().status_code for each in sent]
        assert server.ends(143).processes() == [] and TOKEN not in server.err + server.out


def test_the_old_version_stays_while_the_new_one_is_damaged_or_the_registry_is_down(
    registry, trained, tmp_path, monkeypatch, caplog
):
    metrics = Metrics()
    follower = Follower(ModelSource(ServerSettings(model=CHAMPION)), metrics)

    def after_a_poll():
        follower.poll()
        page = MetricsStore().page("only", metrics.snapshot()).decode()
        names = "registry_up", "model_outdated", "model_load_failures_total"
        return follower.current.number, *(total(page, name) for name in names)

    assert after_a_poll() == (1, 1, 0, 0)
    with monkeypatch.context() as down:
        down.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
        assert after_a_poll() == (1, 0, 0, 0)
    weights = register(trained(), tmp_path) / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    registry.set_champion(3, 1)
    monkeypatch.setattr("nli_dist.serving.versions.POLL_SECONDS", 1000)
    assert after_a_poll() == after_a_poll() == (1, 1, 1, 1)  # The second poll is too early to try again.
    assert "Still serving version 1 of nli. Version 3 cannot be loaded" in caplog.text and "hunter2" not in caplog.text
    weights.write_bytes(whole)
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + 1001)
    assert after_a_poll() == (3, 1, 0, 1)


def test_a_poll_makes_one_call_to_the_registry(registry, monkeypatch):
    kind, calls = type(new_client()), []
    read = kind.get_registered_model
    monkeypatch.setattr(kind, "get_registered_model", lambda client, name: calls.append(name) or read(client, name))
    assert ModelSource(ServerSettings(model=CHAMPION)).wanted() == 1 and calls == ["nli"]


def test_only_the_saved_model_of_a_version_is_fetched(registry, tmp_path):
    with download(CHAMPION) as folder:
        assert [path.name for path in Path(folder.path).parents[1].iterdir()] == ["artifacts"]
    (tmp_path / "MLmodel").touch()
    foreign = new_client().create_model_version("nli", tmp_path.as_uri()).version
    with pytest.raises(nli_dist.InputError, match="not a model that nli-dist registered"):
        nli_dist.load_model(f"models:/nli/{foreign}")


def test_a_version_number_is_reported_and_not_followed(registry):
    follower = Follower(ModelSource(ServerSettings(model="models:/nli/2")), Metrics())
    follower.follow()
    assert str(follower.current) == "version 2 of nli"


def test_bad_input_is_refused_before_ray_starts(cli, registry, monkeypatch):
    monkeypatch.setattr("nli_dist.commands.serve.command.connect", None)
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:  # Ray's proxy opens its port in this way.
        for arguments, cause in [
            ([CHAMPION, "--host", "0.0.0.0"], f"Set {TOKEN_VARIABLE}"),
            ([CHAMPION, "--port", taken.getsockname()[1]], "already in use"),
            (["models:/nli@nobody"], "has the alias 'nobody'"),
            ([CHAMPION, "--max-length", 2], "--max-length must be"),
            (["./missing"], "no model"),
            (["./missing", "--host", "0.0.0.0", "--allow-anonymous"], "no model"),
        ]:
            code, _, err = cli("serve", "--port", free_port(), *arguments)
            assert code == 2 and cause in err, err
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    assert "16 or more" in cli("serve", CHAMPION, "--port", free_port())[2]
