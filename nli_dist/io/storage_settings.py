"""The settings that say where cloud storage is. They hold no secret, so other machines may get them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from nli_dist.addresses import STORAGE_ENDPOINTS
from nli_dist.errors import CREDENTIALS, refuse_secret

AZURE_ACCOUNT = "AZURE_STORAGE_ACCOUNT_NAME"


def storage_environment(*, with_profile_endpoint: bool = True) -> dict[str, str]:
    """Return the environment variables that tell another machine where storage is, but not how to log in.

    An endpoint or a region from this machine's AWS profile is among them. The region is given as
    `AWS_DEFAULT_REGION`, so that the other machine's own `AWS_REGION` overrides it.
    """
    import botocore.session  # It is slow to import, and local files do not need it.
    from botocore.exceptions import BotoCoreError

    found = _variables([AZURE_ACCOUNT])
    for scheme in STORAGE_ENDPOINTS:
        found |= endpoint_variables(scheme)
    with suppress(BotoCoreError):  # A broken profile is reported if a bucket on S3 is opened.
        session = botocore.session.Session()
        if region := s3_region(session):
            found["AWS_DEFAULT_REGION"] = region
        if with_profile_endpoint and not endpoint_variables("s3") and (endpoint := s3_endpoint(session)):
            found["AWS_ENDPOINT_URL_S3"] = endpoint
    return found


def endpoint_variables(scheme: str) -> dict[str, str]:
    """Return the variables that give a store's address, with the one that counts first."""
    found = _variables(STORAGE_ENDPOINTS[scheme])
    for name, address in found.items():
        refuse_secret(name, address, CREDENTIALS[scheme])
    return found


def endpoint(scheme: str) -> str | None:
    """Return the address that the environment gives for a store, or None for the cloud's own."""
    address = next(iter(endpoint_variables(scheme).values()), None)
    return address and (address if "://" in address else f"https://{address}").rstrip("/")


def s3_endpoint(session: Any) -> str | None:
    """Return S3's address from the environment, or else from the botocore session's profile, in AWS's usual order."""
    if address := endpoint("s3"):
        return address
    if session.get_config_variable("ignore_configured_endpoint_urls"):
        return None
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    if address := services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url"):
        refuse_secret("The AWS profile's endpoint_url", address, CREDENTIALS["s3"])
    return address


def s3_region(session: Any) -> str | None:
    """Return the region to use if S3 does not report a bucket's own."""
    return os.environ.get("AWS_REGION") or session.get_config_variable("region") or None


def _variables(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}
