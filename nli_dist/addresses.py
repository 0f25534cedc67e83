"""Finding logins and tokens in addresses (URLs), and removing them from messages and logs.

A password may contain any character, including `/`, `@`, `?` and `#`, and users seldom percent-encode it. So this
module does not use a standard URL parser. If an address can be read in two ways, everything that may be secret in
either reading is hidden.
"""

import logging
import os
import re
from typing import Any, TextIO
from urllib.parse import quote, unquote

HIDDEN = "***"
STORAGE_ENDPOINTS = {
    "s3": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "gs": ("GOOGLE_BASE_URL",),
    "az": ("AZURE_STORAGE_ENDPOINT",),
}
"""For the scheme of each cloud's storage, the variables that may give its address. The first that is set counts."""

# Some schemes may have one slash: `pathlib` turns s3://bucket into s3:/bucket, and MLflow writes models:/NAME.
_SCHEME = r"(?<![a-z0-9+])(?:[a-z][a-z0-9+-]{0,30}://|(?:s3|gs|az|https?|models|runs):/)"
_ADDRESS = re.compile(rf"({_SCHEME})(\S*)", re.IGNORECASE)
_WHOLE_ADDRESS = re.compile(rf"(?:hf:)?({_SCHEME}|hf:(?=.*[?#]))(.*)", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"[?#]|;(?=[\w.-]+=)")
# In a bucket's key, `?` is also a glob's wildcard, and `#` an ordinary character.
_KEY_QUERY = re.compile(r"[?#](?=(?:[^/]{0,200}&)?[\w.%-]+=)|(?:(?<=\.[a-z]{3})|(?<=\.jsonl)|(?<=\.parquet))[?#](?=\w)")
_HOST = re.compile(r"(\[[0-9a-f:.]*\]|[^:]*)(:\d*)?", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(
    r"([?&#;][\w.-]{0,30}(?:password|passwd|pwd|token|secret|signature|sig|credential|key)[\w.-]{0,30}=)[^\s'\"]*[^\s'\".,:]",
    re.IGNORECASE,
)
# This matches user:password@host without a scheme, but not an image's NAME:TAG@sha256:DIGEST, which looks alike.
_BARE_LOGIN = re.compile(r"(?<![\w./:-])(?!hf:)[\w.-]{1,64}:[^\s/]\S{0,200}@(?!sha256:)(?=[\w\[])")
_PUBLIC_PARAMETERS = {
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "ssl_ca", "ssl_cert", "ssl_key", "channel_binding", "encrypt"),
    *("host", "port", "unix_socket", "driver", "charset", "client_encoding", "options", "application_name"),
    *("timeout", "connect_timeout", "target_session_attrs", "check_same_thread", "trustservercertificate"),
}
"""These database settings are known to hold no secret. Any other parameter of an address is treated as a secret."""
_ADDRESS_VARIABLES = (
    *("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_S3_ENDPOINT_URL", "RAY_ADDRESS", "HF_ENDPOINT"),
    *("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"),
    *(name for names in STORAGE_ENDPOINTS.values() for name in names),
)
_SHORTEST_SECRET = 3


def is_address(text: str) -> bool:
    return _WHOLE_ADDRESS.match(text) is not None


def storage_scheme(address: str) -> str | None:
    """Return `s3`, `gs` or `az` if the address is in a bucket, even if it has lost one of its two slashes."""
    scheme, separator, _ = address.lower().partition(":/")
    return scheme if separator and scheme in STORAGE_ENDPOINTS else None


def holds_secret(address: str) -> bool:
    """Return whether an address has a login, a fragment or a parameter that may be secret. It needs no scheme."""
    return bool(_secret_parts(*_split(address)))


def shown(address: str) -> str:
    """Return one address without its login, parameters and fragment, to show to the user. It needs no scheme."""
    scheme, rest = _split(address)
    return scheme + _public_part(scheme, rest)


def redact(text: str) -> str:
    """Remove the login, parameters and fragment from every address in a text."""

    def public(match: re.Match[str]) -> str:
        rest = match[2].rstrip(".,:;'\"`)]>")
        return match[1] + _public_part(match[1], rest) + match[2][len(rest) :]

    return _SECRET_PARAMETER.sub(rf"\1{HIDDEN}", _BARE_LOGIN.sub("", _ADDRESS.sub(public, text)))


def redact_library_text(text: str) -> str:
    """Do what `redact` does, and also hide every piece of the secrets in variables such as `MLFLOW_TRACKING_URI`.

    This is for text from other libraries. One that misreads an address may quote a piece of its password as a host, a
    port or a path.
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
    """Remove secrets from a log record's message. This is a logging filter that lets every record pass."""
    message = record.getMessage()
    if (public := redact(message)) != message:
        record.msg, record.args = public, ()
    return True


class RedactedStream:
    """A wrapper for a text stream, such as stderr, that removes secrets from everything written to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(redact_library_text(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _split(address: str) -> tuple[str, str]:
    """Return an address's scheme, which may be empty, and the rest of it."""
    match = _WHOLE_ADDRESS.match(address.strip())
    return (match[1], match[2]) if match else ("", address)


def _login_end(scheme: str, rest: str) -> int:
    """Return the position after the login and its `@`, or 0 if there is no login."""
    first = rest.partition("/")[0]
    if storage_scheme(scheme):  # A key may contain `@`, but a bucket's name has no `@` or `:`.
        if ":" in first and "@" not in rest:
            return len(rest)
        return 0 if re.fullmatch(r"[a-z0-9._-]*", first) else rest.rfind("@") + 1
    return 0 if not first or scheme in ("models:/", "runs:/") else rest.rfind("@") + 1


def _query_start(scheme: str, rest: str) -> int:
    match = (_KEY_QUERY if storage_scheme(scheme) else _QUERY).search(rest)
    return match.start() if match else len(rest)


def _secret_parts(scheme: str, rest: str) -> list[str]:
    """Return the parts of an address that may be secret: its password, and the value of any unknown parameter."""
    login, query = rest[: _login_end(scheme, rest)], rest[_query_start(scheme, rest) + 1 :]
    user, _, password = login.removesuffix("@").partition(":")
    secrets = [password or user] if password or user else []  # A user name without a password may be a token.
    for parameter in re.finditer(r"([^&;#?=]+)(=[^&;#?]*)?", query):
        if not parameter[2] or parameter[1].lower() not in _PUBLIC_PARAMETERS:
            # All that follows may belong to the secret, since that may hold `&` too.
            value = query[parameter.start(2) + 1 if (parameter[2] or "").strip("=") else parameter.start() :]
            return [*secrets, value]
    return secrets


def _public_part(scheme: str, rest: str) -> str:
    """Return the host and path of an address, or `HIDDEN` if they cannot be told apart from a secret."""
    start, end = _login_end(scheme, rest), _query_start(scheme, rest)
    public = rest[start:end]
    # If the port is not a number, this may be the start of user:password in a text that was cut short.
    if rest and (start >= end or not _HOST.fullmatch(public.partition("/")[0])):
        return HIDDEN
    return public + (rest[end] + HIDDEN if rest[end + 1 :] else rest[end:])
