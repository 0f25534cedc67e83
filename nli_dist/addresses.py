"""Logins and tokens in addresses: how to find them, and how to show a text without them.

A password may hold any character, `/`, `@`, `?` and `#` among them, and users seldom percent-encode it. So an address
is not parsed by the URL standard here. Where it can be read in two ways, all that may be secret in either is hidden.
"""

import logging
import os
import re
from typing import Any, TextIO
from urllib.parse import quote, unquote

HIDDEN = "***"

# `pathlib` turns s3://bucket into s3:/bucket, and MLflow's models have one slash.
_SCHEME = r"(?<![a-z0-9+])(?:[a-z][a-z0-9+-]{0,30}://|(?:s3|https?|models|runs):/)"
_ADDRESS = re.compile(rf"({_SCHEME})(\S*)", re.IGNORECASE)
_WHOLE_ADDRESS = re.compile(rf"(?:hf:)?({_SCHEME}|hf:(?=.*[?#]))(.*)", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"[?#]|;(?=[\w.-]+=)")
# In an S3 key, `?` is also a glob's wildcard, and `#` an ordinary character.
_S3_QUERY = re.compile(r"[?#](?=(?:[^/]{0,200}&)?[\w.%-]+=)|(?:(?<=\.[a-z]{3})|(?<=\.jsonl)|(?<=\.parquet))[?#](?=\w)")
_HOST = re.compile(r"(\[[0-9a-f:.]*\]|[^:]*)(:\d*)?", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(
    r"([?&#;][\w.-]{0,30}(?:password|passwd|pwd|token|secret|signature|sig|credential|key)[\w.-]{0,30}=)[^\s'\"]*[^\s'\".,:]",
    re.IGNORECASE,
)
# user:password@host, which has no scheme. An image's NAME:TAG@sha256:DIGEST has the same form.
_BARE_LOGIN = re.compile(r"(?<![\w./:-])(?!hf:)[\w.-]{1,64}:[^\s/]\S{0,200}@(?!sha256:)(?=[\w\[])")
_PUBLIC_PARAMETERS = {
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "ssl_ca", "ssl_cert", "ssl_key", "channel_binding", "encrypt"),
    *("host", "port", "unix_socket", "driver", "charset", "client_encoding", "options", "application_name"),
    *("timeout", "connect_timeout", "target_session_attrs", "check_same_thread", "trustservercertificate"),
}
"""Database settings that are known to hold no secret. Any other parameter of an address may."""
_ADDRESS_VARIABLES = (
    *("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_S3_ENDPOINT_URL", "RAY_ADDRESS", "HF_ENDPOINT"),
    *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"),
)
_SHORTEST_SECRET = 3


def is_address(text: str) -> bool:
    return _WHOLE_ADDRESS.match(text) is not None


def holds_secret(address: str) -> bool:
    """Whether an address, with or without a scheme, has a login, a fragment or a parameter that may be secret."""
    return bool(_secret_parts(*_split(address)))


def shown(address: str) -> str:
    """One address, with or without a scheme, less its login, parameters and fragment."""
    scheme, rest = _split(address)
    return scheme + _public_part(scheme, rest)


def redact(text: str) -> str:
    """The text without the login, parameters and fragment of any address in it."""

    def public(found: re.Match[str]) -> str:
        rest = found[2].rstrip(".,:;'\"`)]>")
        return found[1] + _public_part(found[1], rest) + found[2][len(rest) :]

    return _SECRET_PARAMETER.sub(rf"\1{HIDDEN}", _BARE_LOGIN.sub("", _ADDRESS.sub(public, text)))


def redact_library_text(text: str) -> str:
    """As `redact`, and also without the secrets of the addresses in the environment, wherever they stand.

    A library that misreads an address may quote a piece of its password as a host, a port or a path.
    """
    pieces: set[str] = set()
    for address in filter(None, map(os.environ.get, _ADDRESS_VARIABLES)):
        if secrets := _secret_parts(*_split(address)):
            text = text.replace(address, shown(address))
            for secret in secrets:
                for form in (secret, unquote(secret), quote(secret)):
                    pieces |= {form, *re.split(r"[/@:?#&=\s]", form)}
    text = redact(text)
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) >= _SHORTEST_SECRET:
            text = re.sub(rf"(?<![a-z0-9]){re.escape(piece)}(?![a-z0-9])", HIDDEN, text, flags=re.IGNORECASE)
    return text


def redact_record(record: logging.LogRecord) -> bool:
    """A logger's filter, which lets every record pass once it has no secret."""
    message = record.getMessage()
    if (public := redact(message)) != message:
        record.msg, record.args = public, ()
    return True


class RedactedStream:
    """A text stream for libraries to write to."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact_library_text(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _split(address: str) -> tuple[str, str]:
    found = _WHOLE_ADDRESS.match(address.strip())
    return (found[1], found[2]) if found else ("", address)


def _login_end(scheme: str, rest: str) -> int:
    """The position after the login and its `@`, or 0 if there is no login."""
    first = rest.partition("/")[0]
    if scheme.lower().startswith("s3:"):  # a key may hold `@`, but a bucket's name holds neither that nor `:`
        if ":" in first and "@" not in rest:
            return len(rest)
        return 0 if re.fullmatch(r"[a-z0-9._-]*", first) else rest.rfind("@") + 1
    return 0 if not first or scheme in ("models:/", "runs:/") else rest.rfind("@") + 1


def _query_start(scheme: str, rest: str) -> int:
    found = (_S3_QUERY if scheme.lower().startswith("s3:") else _QUERY).search(rest)
    return found.start() if found else len(rest)


def _secret_parts(scheme: str, rest: str) -> list[str]:
    login, query = rest[: _login_end(scheme, rest)], rest[_query_start(scheme, rest) + 1 :]
    user, _, password = login.removesuffix("@").partition(":")
    secrets = [password or user] if password or user else []  # a user's name alone may be a token
    for parameter in re.finditer(r"([^&;#?=]+)(=[^&;#?]*)?", query):
        if not parameter[2] or parameter[1].lower() not in _PUBLIC_PARAMETERS:
            # All that follows may belong to the secret, since that may hold `&` too.
            value = query[parameter.start(2) + 1 if (parameter[2] or "").strip("=") else parameter.start() :]
            return [*secrets, value]
    return secrets


def _public_part(scheme: str, rest: str) -> str:
    start, end = _login_end(scheme, rest), _query_start(scheme, rest)
    public = rest[start:end]
    # What looks like a host with a port that is no number is the start of a login, in a text that was cut short.
    if rest and (start >= end or not _HOST.fullmatch(public.partition("/")[0])):
        return HIDDEN
    return public + (rest[end] + HIDDEN if rest[end + 1 :] else rest[end:])
