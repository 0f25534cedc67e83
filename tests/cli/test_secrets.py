"""No secret in any part of an address is shown, stored or sent."""

import logging
import pickle
import random
from pathlib import Path

import pytest

import nli_dist
from cluster.local_cluster import free_port
from nli_dist import InputError
from nli_dist.addresses import holds_secret, redact, shown
from nli_dist.cluster.connection import connect
from nli_dist.data.synthetic import generate
from nli_dist.errors import first_line
from tests.support.servers import ENDPOINT_VARIABLES
from tests.support.tiny import write_rows

pytestmark = pytest.mark.slow

# Both halves of each secret begin with `hunt`. No command opens these addresses.
ADDRESSES = {
    "postgresql://db/mlflow?password=hunter2": "postgresql://db/mlflow?***",
    "postgresql+psycopg://me:hunt/hunt@hunt:hunt%2F@db:5432/mlflow": "postgresql+psycopg://db:5432/mlflow",
    "https://host/x.csv?token=hunter2": "https://host/x.csv?***",
    "https://host/x.csv?who=a@b.org&t=hunter2": "https://***",
    "https://host/x.csv#hunter2": "https://host/x.csv#***",
    "https://host/x;pass=hunter2": "https://host/x;***",
    "https://hunter2@[2001:db8::1]:80/x": "https://[2001:db8::1]:80/x",
    "https://me:hunt#hunt?hunt@host": "https://***",
    "s3://KEY:hunt/hunt@bucket/x.csv": "s3://bucket/x.csv",
    "s3://hunter2@bucket/x.csv": "s3://bucket/x.csv",
    "s3://bucket/x.csv?X-Amz-Signature=hunter2&X-Amz-Date=1": "s3://bucket/x.csv?***",
    "s3://bucket/x.csv#hunter2": "s3://bucket/x.csv#***",
    "s3:/KEY:hunt/hunt@bucket/x.csv": "s3:/bucket/x.csv",
    "gs://me:hunt/hunt@bucket/x.csv": "gs://bucket/x.csv",
    "gs:/bucket/x.csv?X-Goog-Signature=hunter2": "gs:/bucket/x.csv?***",
    "az://container/run?sv=2020-12-06&sig=hunt%2Fhunt": "az://container/run?***",
    "hf://datasets/a/b?token=hunter2": "hf://datasets/a/b?***",
    "hf:a/b?token=hunter2": "hf:a/b?token=***",
    "models:/nli@champion?token=hunter2": "models:/nli@champion?***",
}
PLAIN = [
    *("s3://bucket/team@2024/part-?.csv", "s3://bucket/year=202?/month=1/*.parquet", "s3://bucket/run#3/x.csv"),
    *("gs://my_bucket/team@2024/part-?.csv", "az://container/run#3/part-?.csv"),
    *("models:/nli@champion", "sqlite:////home/me@work/mlflow.db", "http://[::1]:5000/mlflow", "127.0.0.1:6379"),
]


@pytest.fixture(autouse=True)
def closed_endpoint(monkeypatch):
    for name in ENDPOINT_VARIABLES.values():
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("GOOGLE_BEARER_TOKEN", "AZURE_STORAGE_TOKEN", "AZURE_STORAGE_ACCOUNT_NAME"):
        monkeypatch.setenv(name, "tester")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def assert_refused(result, code=2):
    assert result[0] == code and "hunt" not in (result[1] + result[2]).lower(), result
    assert "Traceback" not in result[2]


@pytest.mark.parametrize(("address", "public"), ADDRESSES.items())
def test_errors_and_the_log_show_only_an_addresss_public_part(address, public, caplog):
    error = pickle.loads(pickle.dumps(InputError(f"'{address}' is wrong.")))
    logging.getLogger("nli_dist").warning("Reading %s: 100%%.", address)
    assert holds_secret(address) and str(error) == f"'{public}' is wrong."
    assert caplog.messages == [f"Reading {public}: 100%."]


@pytest.mark.parametrize("address", PLAIN)
def test_an_address_without_a_secret_is_left_alone(address):
    assert not holds_secret(address) and redact(f"See {address}.") == f"See {address}."


def test_any_password_is_found_and_hidden_even_where_a_library_quotes_a_piece(monkeypatch):
    luck = random.Random(0)
    for _ in range(300):
        pieces = [f"hunt{n}" for n in range(luck.randint(1, 4))]
        password = "".join(piece + luck.choice([*"/@:?#&=;'\" %", "%2F", ""]) for piece in pieces)
        address = luck.choice(["https://me:{}@host/x", "s3://KEY:{}@bucket/x", "me:{}@host:1", "mysql://h/x?p={}"])
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address := address.format(password))
        quoted = first_line(ValueError(f"Cannot parse {address}: the password {password} is no port."))
        assert holds_secret(address) and "hunt" not in shown(address) + quoted, address
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:hunt%40one@hunter2@db/x")
    assert first_line(OSError('No host "hunter2@db", or "hunt@one"')) == 'No host "***@db", or "***@***"'


@pytest.mark.parametrize("address", ADDRESSES)
def test_every_argument_and_setting_refuses_a_secret_and_stores_nothing(cli, tmp_path, address):
    write_rows(tmp_path / "a.jsonl", generate(9, 0))
    train = ["train", "data.train=a.jsonl"]
    for command in [
        *(["audit", address], ["audit", "a.jsonl", "--out", address], ["audit", "a.jsonl", "extra", address]),
        *(["predict", address, "a.jsonl"], ["train", address], ["cache", "list", "--dir", address]),
        ["jobs", "list", "--to", address],
        *([*train, f"{key}={address}"] for key in ("output_dir", "encoder", "data.test.x", "train.init_from")),
        *([*train, f"{key}={address}"] for key in ("data.cache_dir", "k8s.mlflow_uri", "method.teacher", "train.lr")),
    ]:
        assert_refused(cli(*command))
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


@pytest.mark.parametrize("address", ADDRESSES)
def test_no_secret_goes_with_a_job(cli, monkeypatch, address):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://db/mlflow?sslmode=require")
    job = ["submit", "--to", "k8s", "--dry-run", "train", "data.train=snli:train", "output_dir=s3://bucket/run"]
    code, out, _ = cli(*job)
    assert code == 0 and "sslmode=require" in out
    assert_refused(cli(*job, "--mlflow", address))
    assert_refused(cli(*job[:4], "tune", *job[5:], f"tune.space.encoder={{choice: [a/b, '{address}']}}"))
    for name in ("AWS_ENDPOINT_URL_S3", "AZURE_STORAGE_ENDPOINT", "MLFLOW_TRACKING_URI"):
        with monkeypatch.context() as patch:
            patch.setenv(name, address)
            assert_refused(cli(*job))


@pytest.mark.parametrize(
    ("address", "code"),
    [
        ("http://127.0.0.1:PORT?token=hunter2", 1),
        ("http://127.0.0.1:PORT/x?t=hunter2#hunter3", 1),
        ("http://hunter2@127.0.0.1:PORT", 1),
        ("http://me:hunt%2Fhunt@hunt@127.0.0.1:PORT", 1),
        ("http://127.0.0.1:PORT/hunter2@127.0.0.1:PORT", 2),
        ("unknown://me:hunt hunt@127.0.0.1:PORT/x?password=hunter2", 1),
    ],
)
def test_mlflows_errors_hold_no_secret(cli, monkeypatch, address, code):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address.replace("PORT", str(free_port())))
    assert_refused(cli("rollback", "any"), code)


@pytest.mark.parametrize("form", ["http://me:hunter2@HOST", "me:hunter2@HOST", "HOST?token=hunter2"])
def test_storages_and_rays_addresses_may_hold_no_secret(cli, monkeypatch, form):
    for name in (*ENDPOINT_VARIABLES.values(), "RAY_ADDRESS"):
        monkeypatch.setenv(name, form.replace("HOST", f"127.0.0.1:{free_port()}"))
    for scheme, name in ENDPOINT_VARIABLES.items():
        assert_refused(result := cli("audit", f"{scheme}://bucket/x.csv"))
        assert f"{name} holds a login" in result[2]
    with pytest.raises(InputError, match="RAY_ADDRESS holds a login"), connect(None):
        pass


def test_a_login_without_a_scheme_is_hidden_too(cli):
    assert_refused(cli("audit", "me:hunt/hunt@host/x.csv"))
    assert redact("Cannot pull nli-dist:1@sha256:ab.") == "Cannot pull nli-dist:1@sha256:ab."


def test_an_unforeseen_error_holds_no_secret(cli, monkeypatch):
    def fail(*arguments, **options):
        raise ValueError(next(iter(ADDRESSES)))

    monkeypatch.setattr(nli_dist, "audit", fail)
    code, _, err = cli("audit", "a.csv")
    assert code == 1 and "ValueError: postgresql://db/mlflow?***" in err and "hunt" not in err


def test_a_label_or_a_file_may_look_like_an_address(tmp_path):
    names = {f"https://example.org/nli#{label}": label for label in ("entailment", "neutral", "contradiction")}
    rows = [row | {"label": list(names).index(f"https://example.org/nli#{row['label']}")} for row in generate(30, 0)]
    file = write_rows(Path(tmp_path, "me@work #1.jsonl"), rows)
    assert set(nli_dist.audit(file, reading={"labels": list(names)})["labels"]) == set(names)
