"""Where a store is, and how to log in to it. Every endpoint and token service here is on loopback."""

import json
import os
import ssl
import subprocess
import sys
import time

import pytest

from cluster.local_cluster import free_port
from nli_dist import InputError
from nli_dist.io import bucket
from nli_dist.io.storage import Location
from nli_dist.io.storage_settings import storage_environment
from tests.support.proxy import FaultyProxy
from tests.support.servers import ENDPOINT_VARIABLES, S3_SECRET, azure_sas, tool

slow = pytest.mark.slow


def only(scheme):
    return pytest.mark.parametrize("store", [scheme], indirect=True)


@pytest.fixture(autouse=True)
def profile(monkeypatch, tmp_path):
    """Hide this machine's own settings, and return the path of an empty AWS configuration."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) and name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws/config"


@pytest.fixture
def change(monkeypatch):
    """Return a function that unsets the variables that it is passed, and sets its keyword arguments."""

    def change(*unset, **values):
        for name in unset:
            monkeypatch.delenv(name)
        for name, value in values.items():
            monkeypatch.setenv(name, str(value))

    return change


def use_every_request(folder):
    content = bytes(3_000_000)
    (folder / "a/file").write(content)
    (folder / "a").move_to(folder / "b")
    with (folder / "b/file").open() as stream:
        assert stream.read() == content and folder.children() == [folder / "b"]
    folder.delete()
    assert not folder.exists()


def test_local_files_need_no_cloud_library(tmp_path):
    program = f"""
import sys
from nli_dist.io import cache, lock, storage
with lock.locked(folder := storage.Location("{tmp_path}/a")):
    (folder / "file").write(b"x")
    folder.copy_to(storage.Location("{tmp_path}/b"))
assert not {{"obstore", "boto3", "botocore"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("uri", ["s3://", "gs:///a", "az://c//a", "s3://b/a/../c"])
def test_a_uri_that_names_no_object_is_refused(uri):
    with pytest.raises(InputError, match="BUCKET/PATH"):
        Location.of(uri)


def test_azure_needs_an_account():
    with pytest.raises(InputError, match="Set AZURE_STORAGE_ACCOUNT_NAME"):
        Location.of("az://container/a").exists()


def test_a_forked_process_gets_an_error_instead_of_hanging(monkeypatch):
    monkeypatch.setattr(bucket, "_FIRST_PROCESS", os.getppid())
    with pytest.raises(OSError, match="after a fork"):
        Location.of("az://container/a").exists()


def test_other_machines_are_told_where_storage_is_but_not_how_to_log_in(profile, change):
    assert storage_environment() == {}
    profile.write_text(
        "[default]\nregion = eu-west-1\nendpoint_url = https://all.test\naws_secret_access_key = hunter2\n"
        "[profile own]\nservices = own\nendpoint_url = https://all.test\n"
        "[services own]\ns3 =\n  endpoint_url = https://s3.test\n"
        "[profile leaky]\nendpoint_url = https://me:hunter2@all.test\n"
    )
    assert storage_environment() == {"AWS_DEFAULT_REGION": "eu-west-1", "AWS_ENDPOINT_URL_S3": "https://all.test"}
    change(AWS_PROFILE="own")
    assert storage_environment() == {"AWS_ENDPOINT_URL_S3": "https://s3.test"}
    assert storage_environment(with_profile_endpoint=False) == {}
    change(AWS_PROFILE="leaky")
    with pytest.raises(InputError, match="endpoint_url holds a login"):
        storage_environment()
    public = dict.fromkeys(ENDPOINT_VARIABLES.values(), "https://x.test") | {"AZURE_STORAGE_ACCOUNT_NAME": "team"}
    change(**public, AWS_REGION="us-west-2", AZURE_STORAGE_SAS_TOKEN="sig=hunter2", GOOGLE_BEARER_TOKEN="hunter2")
    assert storage_environment() == public | {"AWS_DEFAULT_REGION": "us-west-2"}


@slow
def test_a_profiles_endpoint_keys_and_the_ca_bundle_reach_every_request(
    s3_environment, profile, change, tmp_path, monkeypatch
):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = [tool("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    proxy = FaultyProxy(s3_environment["AWS_ENDPOINT_URL"], delay=0)
    proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
    profile.write_text(
        f"[profile team]\nendpoint_url = {proxy.url.replace('http', 'https')}\nregion = eu-west-3\n"
        f"aws_access_key_id = tester\naws_secret_access_key = {S3_SECRET}\n"
    )
    with proxy:
        change(AWS_PROFILE="team", AWS_CA_BUNDLE=certificate)
        use_every_request(Location(f"s3://nli/{tmp_path.name}"))
    assert {method for method, *_ in proxy.requests} == {"HEAD", "GET", "PUT", "DELETE"}
    assert {signed.split("/")[2] for *_, signed in proxy.requests[1:]} == {"eu-west-3"}


@slow
@only("s3")
def test_requests_are_signed_for_the_buckets_own_region(store, store_proxy):
    store_proxy.region = "eu-north-1"
    use_every_request(store)
    assert {signed.split("/")[2] for *_, signed in store_proxy.requests[1:]} == {"eu-north-1"}


@slow
def test_a_public_bucket_needs_no_login(s3, change):
    (public := Location(f"s3://public/{s3.name}") / "file").write(b"x")
    change("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    assert public.read() == b"x" and Location(f"s3://public/{s3.name}").children() == [public]
    with pytest.raises(PermissionError, match="403 Forbidden: AccessDenied"):
        s3.children()


@slow
@only("az")
def test_a_sas_token_logs_in_and_is_never_shown(store, change):
    change("AZURE_STORAGE_ACCOUNT_KEY", AZURE_STORAGE_SAS_TOKEN=azure_sas("rcwdl"))
    use_every_request(store)
    change(AZURE_STORAGE_SAS_TOKEN=(token := azure_sas("rl")))
    with pytest.raises(PermissionError, match="403") as refused:
        (store / "file").write(b"x")
    assert token.partition("sig=")[2][:8] not in str(refused.value)


@slow
def test_a_refusal_comes_at_once_and_without_what_the_server_repeats(store, store_proxy):
    answer = b"<Error><Code>ExpiredToken</Code><Message>It has expired.</Message><Token-0>hunter2</Token-0></Error>"
    assert not store.exists()
    store_proxy.rule, before = lambda request: (400, answer), len(store_proxy.requests)
    for use in (Location.read, Location.children, lambda file: file.write(b"x")):
        with pytest.raises(OSError) as refused:
            use(store)
        assert str(refused.value) == f"{store}: 400 Bad Request: ExpiredToken: It has expired."
    assert len(store_proxy.requests) == before + 3


@slow
def test_a_wrong_address_fails_soon(store, change, monkeypatch):
    monkeypatch.setattr(bucket, "FIRST_RETRY_SECONDS", 0.1)
    change(**{ENDPOINT_VARIABLES[store.scheme]: f"http://127.0.0.1:{free_port()}"})
    began = time.monotonic()
    with pytest.raises(OSError, match=r"Could not connect|Connection refused"):
        store.exists()
    assert time.monotonic() - began < 30


@slow
@pytest.mark.parametrize(
    ("store", "kind"), [("s3", "IRSA"), ("s3", "Pod Identity"), ("gs", "GKE"), ("az", "AKS")], indirect=["store"]
)
def test_workload_identity_replaces_static_keys(store, store_proxy, kind, change, tmp_path):
    """The proxy plays the cloud's token service, and then checks that a request for a file carries what it issued."""
    (token_file := tmp_path / "token").write_text("pods-token")
    host = f"127.0.0.1:{store_proxy.server_port}"
    keys = {"AccessKeyId": "issued", "SecretAccessKey": "s", "Expiration": "2100-01-01T00:00:00Z"}
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": "t"}).items())
    assumed = (
        f"<R><AssumeRoleWithWebIdentityResult><Credentials>{fields}</Credentials></AssumeRoleWithWebIdentityResult></R>"
    )
    bearer = json.dumps({"access_token": "issued", "expires_in": 3600})
    role = {"AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/nli", "AWS_WEB_IDENTITY_TOKEN_FILE": token_file}
    pod = {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token_file}
    azure = {"AZURE_CLIENT_ID": "c", "AZURE_TENANT_ID": "t", "AZURE_FEDERATED_TOKEN_FILE": token_file}
    variables, issued = {
        "IRSA": (role | {"AWS_ENDPOINT_URL_STS": f"http://{host}/token"}, assumed),
        "Pod Identity": (
            pod | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{host}/token"},
            json.dumps(keys | {"Token": "t"}),
        ),
        "GKE": ({"GCE_METADATA_HOST": host, "GCE_METADATA_IP": host}, bearer),
        "AKS": (azure | {"AZURE_AUTHORITY_HOST": f"http://{host}"}, bearer),
    }[kind]
    static = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_BEARER_TOKEN", "AZURE_STORAGE_ACCOUNT_KEY")
    change(*(name for name in static if name in os.environ), **variables)

    def answer(request):
        if "/token" not in request.path:
            return 404, b""
        assert kind == "GKE" or "pods-token" in f"{request.headers}{request.body}"
        return 200, issued.encode()

    store_proxy.rule = answer
    assert not store.exists()
    assert "issued" in store_proxy.requests[-1][2]
