"""Creating obstore's clients for S3, Google Cloud Storage and Azure Blob Storage.

obstore sends every request for a file or a folder. It finds Google's and Azure's credentials itself. It does not read
AWS profiles, so botocore resolves S3's endpoint, region, certificates and credentials for it.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from obstore.store import AzureStore, GCSStore, S3Store

from nli_dist.errors import InputError, first_line
from nli_dist.io.storage_settings import AZURE_ACCOUNT, endpoint, s3_endpoint, s3_region

_CONNECT_SECONDS, _SILENT_SECONDS, _UPLOAD_SECONDS = 5, 60, 900
_QUICK_RETRIES = 3
"""obstore repeats a failed request this many times, so that one failed part does not restart a whole upload."""


@dataclass(frozen=True)
class Clients:
    """The clients for one bucket. They have the same address, certificates and credentials."""

    usual: Any
    patient: Any
    """This one waits longer for an answer, because obstore counts the time of an upload or a copy as silence."""
    delete_marker: Callable[[str], None] | None = None
    """On S3, this deletes the empty object `FOLDER/` by which some programs mark a folder."""


def connect(scheme: str, bucket: str) -> Clients:
    """Return the clients for a bucket, configured from the environment."""
    if scheme == "s3":
        return _connect_to_s3(bucket)
    address = endpoint(scheme)
    if scheme == "gs":
        config: Any = {"base_url": address} if address else {}
        return Clients(*_both(partial(GCSStore, bucket, config=config), address))
    if not os.environ.get(AZURE_ACCOUNT):
        raise InputError(f"az://{bucket} names only a container. Set {AZURE_ACCOUNT} to its storage account.")
    config = {"endpoint": address} if address else {}
    return Clients(*_both(partial(AzureStore, bucket, config=config), address))


def _both(create: Callable[..., Any], address: str | None, certificates: str | None = None) -> list[Any]:
    """Return the usual client and the patient one."""
    return [create(**_options(address, certificates, seconds)) for seconds in (_SILENT_SECONDS, _UPLOAD_SECONDS)]


def _options(address: str | None, certificates: str | None, silent_seconds: int = _SILENT_SECONDS) -> dict[str, Any]:
    client: dict[str, Any] = {
        "allow_http": (address or "").lower().startswith("http://"),
        "connect_timeout": timedelta(seconds=_CONNECT_SECONDS),
        "read_timeout": timedelta(seconds=silent_seconds),
        "timeout": timedelta(days=1),  # The default would end any transfer after 30 seconds.
    }
    if certificates:
        client["root_certificate"] = Path(certificates).expanduser().read_bytes()
    return {"client_options": client, "retry_config": {"max_retries": _QUICK_RETRIES}}


def _connect_to_s3(bucket: str) -> Clients:
    import botocore.session  # These are slow to import, and the other stores do not need them.
    from botocore.exceptions import BotoCoreError
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = botocore.session.Session()
    try:
        url, region = _locate(session, bucket)
        certificates = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        # botocore's credentials have at least 10 minutes left, and obstore asks again 5 minutes before the `ttl` ends.
        login = Boto3CredentialProvider(session, ttl=timedelta(minutes=6)) if session.get_credentials() else None
    except (BotoCoreError, ValueError) as error:
        raise OSError(f"s3://{bucket}: {first_line(error)}") from None

    def create(root: str, **options: Any) -> S3Store:
        config: Any = {
            "aws_endpoint_url_s3": root,
            "virtual_hosted_style_request": True,  # This only says that the endpoint includes the bucket.
            "region": region,
            "skip_signature": login is None,  # Public buckets need no login.
            "disable_bulk_delete": True,
        }
        return S3Store(bucket, config=config, credential_provider=login, **options)

    def delete_marker(folder: str) -> None:
        # obstore drops the slash at the end of a key. It does put one between the endpoint and an empty key.
        create(f"{url}/{quote(folder)}", **_options(url, certificates)).delete("")

    usual, patient = _both(partial(create, url), url, certificates)
    return Clients(usual, patient, delete_marker)


def _locate(session: Any, bucket: str) -> tuple[str, str]:
    """Return a bucket's URL and region. S3 reports the region even when it refuses the request for it."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import ClientError

    settings = Config(
        signature_version=UNSIGNED,
        retries={"mode": "standard", "total_max_attempts": 5},  # A wrong address should fail soon.
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_SILENT_SECONDS,
    )
    in_region = partial(session.create_client, "s3", endpoint_url=s3_endpoint(session), config=settings)
    client = in_region(region_name=s3_region(session) or "us-east-1")
    try:
        answer = client.head_bucket(Bucket=bucket)
    except ClientError as error:
        answer = error.response
    region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or client.meta.region_name
    if region != client.meta.region_name:
        client = in_region(region_name=region)
    url = client.meta.endpoint_url.rstrip("/")
    if (client.meta.config.s3 or {}).get("addressing_style") == "virtual":
        return url.replace("://", f"://{bucket}.", 1), region
    return f"{url}/{bucket}", region
