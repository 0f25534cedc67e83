"""Access to an S3 bucket, over a network that may be slow or fail.

Whole files are read and written with boto3, because Arrow has two faults. It asks for a file's size and then for its
bytes, so it misreads a file that is replaced in between. And it cannot abandon an upload, so it would publish part of a
file. Arrow is used to list, move and delete files, and to read ranges of bytes.
"""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any

import boto3
import botocore
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)
from pyarrow import fs

PART_BYTES = 2**24
"""A file larger than this is transferred in parts of this size, several at a time."""
_ATTEMPTS, _FIRST_ATTEMPTS = 10, 5  # The first request has fewer, so that a wrong address fails soon.
_CONNECT_SECONDS, _SILENT_SECONDS = 10, 60


def bucket(name: str, endpoint: str | None) -> "Bucket":
    """Return a shared client for the bucket, at `endpoint` or else on AWS."""
    env = os.environ.get
    return _bucket(name, endpoint, env("AWS_REGION") or env("AWS_DEFAULT_REGION") or None)


class Bucket:
    """A client for one bucket. It retries after a 503 or a broken connection, and raises `OSError` if it gives up."""

    def __init__(self, name: str, endpoint: str | None, region: str | None) -> None:
        """Connect to the bucket. `region` is used only if S3 does not report the bucket's region."""
        self._name = name
        with self._as_os_error(""):
            session = boto3.Session()
            if endpoint and "://" not in endpoint:
                endpoint = f"https://{endpoint}"
            self.region = _stated_region(_client(session, endpoint, region, _FIRST_ATTEMPTS), name) or region
            self._client = _client(session, endpoint, self.region, _ATTEMPTS)
        self.filesystem = fs.S3FileSystem(
            endpoint_override=endpoint,
            region=self.region,
            connect_timeout=_CONNECT_SECONDS,
            request_timeout=_SILENT_SECONDS,
            retry_strategy=fs.AwsDefaultS3RetryStrategy(_ATTEMPTS),
        )

    def read(self, key: str) -> bytes:
        """Return one complete version of the file, even while it is being replaced."""
        with self._as_os_error(key):
            for _ in range(_ATTEMPTS - 1):
                try:
                    return self._read(key)
                except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError):  # boto3 does not retry these.
                    continue
            return self._read(key)

    def write(self, key: str, content: IO[bytes]) -> None:
        """Upload a file. It appears in the bucket only when all of `content` has arrived."""
        size = content.seek(0, io.SEEK_END)
        content.seek(0)
        with self._as_os_error(key):
            self._client.upload_fileobj(content, self._name, key, Config=_transfer(size))

    def _read(self, key: str) -> bytes:
        answer = self._client.get_object(Bucket=self._name, Key=key)
        if answer["ContentLength"] <= PART_BYTES:
            return answer["Body"].read()
        answer["Body"].close()
        content = io.BytesIO()
        self._client.download_fileobj(self._name, key, content, Config=_transfer(answer["ContentLength"]))
        return content.getvalue()

    @contextmanager
    def _as_os_error(self, key: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, Boto3Error, ClientError, ValueError) as error:
            uri = f"s3://{self._name}/{key}"
            if isinstance(error, ClientError) and error.response["Error"].get("Code") in ("NoSuchKey", "404"):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), uri) from None
            raise OSError(f"{uri}: {error}") from None


_bucket = cache(Bucket)


def _client(session: Any, endpoint: str | None, region: str | None, attempts: int) -> Any:
    settings = Config(
        signature_version=None if session.get_credentials() else botocore.UNSIGNED,  # Public buckets need no login.
        retries={"mode": "standard", "total_max_attempts": attempts},
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_SILENT_SECONDS,
        max_pool_connections=32,
        request_checksum_calculation="when_required",  # Some S3 servers outside AWS lack the newer checksums.
        response_checksum_validation="when_required",
    )
    return session.client("s3", endpoint_url=endpoint, region_name=region, config=settings)


def _stated_region(client: Any, name: str) -> str | None:
    """Ask S3 for the bucket's region. S3 reports it even when it refuses the request."""
    try:
        answer = client.head_bucket(Bucket=name)
    except ClientError as error:
        answer = error.response
    return answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")


def _transfer(size: int) -> TransferConfig:
    return TransferConfig(
        multipart_threshold=PART_BYTES,
        multipart_chunksize=PART_BYTES,
        num_download_attempts=_ATTEMPTS,
        use_threads=size > PART_BYTES,
    )
