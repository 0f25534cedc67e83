"""The addresses that are refused, and the defaults that apply only to nli-dist's own calls."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from nli_dist.errors import InputError
from nli_dist.tracking import defaults
from nli_dist.tracking.client import check_addresses, new_client, translate_mlflow_errors
from nli_dist.tracking.runs import MlflowLink
from tests.support.commands import write_recipe


@pytest.mark.parametrize(
    "address",
    [
        *("databricks", "databricks://profile", "databricks-uc", "databricks-uc://profile", "uc:http://127.0.0.1:1"),
        *("https://team.cloud.databricks.com/", "https://me:hunter2@adb-1.2.azuredatabricks.net"),
    ],
)
def test_databricks_and_unity_catalog_are_refused(address):
    with pytest.raises(InputError, match="neither Databricks nor Unity Catalog") as raised:
        check_addresses("sqlite:///mlflow.db", address)
    assert "hunter2" not in str(raised.value)


def test_addresses_that_only_resemble_those_are_accepted():
    check_addresses("http://uc:5000", "https://databricks.example.com", "sqlite:///databricks", "uc.db")


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_even_a_run_that_could_go_on_without_mlflow_is_refused_before_it_trains(
    variable, cli, recipe, tmp_path, monkeypatch
):
    monkeypatch.setattr("nli_dist.tracking.runs.new_client", None)  # Nothing is contacted, whatever the check does.
    monkeypatch.setattr(MlflowLink, "read", lambda folder: MlflowLink(format_version=1, run_id="earlier"))
    monkeypatch.setenv(variable, "databricks-uc")
    code, _, err = cli("train", write_recipe(tmp_path, recipe), "output_dir=run")
    assert code == 2 and "Unity Catalog" in err and not (tmp_path / "run/history.jsonl").exists()


def limits():
    settings = defaults.import_mlflow().environment_variables
    return settings.MLFLOW_HTTP_REQUEST_TIMEOUT.get(), settings.MLFLOW_HTTP_REQUEST_MAX_RETRIES.get()


def test_the_users_own_calls_keep_mlflows_defaults_and_warnings(monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")  # Creating a client sends no request.
    before, logger = dict(os.environ), logging.getLogger("mlflow.tracking")
    with translate_mlflow_errors():
        new_client()
        logger.warning("during a call of nli-dist's")
    logger.warning("during a call of the user's")
    assert limits() == (120, 7) and os.environ == before and "MLFLOW_HTTP_REQUEST_TIMEOUT" not in before
    assert [line.rpartition(" ")[2] for line in capsys.readouterr().err.splitlines()] == ["user's"]


def test_a_transfer_changes_no_limit_in_another_thread():
    def in_background_sync():
        with translate_mlflow_errors():
            return limits()

    with ThreadPoolExecutor(1) as other, translate_mlflow_errors(), defaults.uploading(), defaults.downloading():
        assert limits() == (defaults.TRANSFER_SECONDS, 1)
        assert other.submit(in_background_sync).result() == (defaults.CALL_SECONDS, 1)
        assert other.submit(limits).result() == (120, 7)
