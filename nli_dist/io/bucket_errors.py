"""Turning obstore's errors into Python's own, with short messages that hold no secret.

obstore gives most failures one type, so the HTTP status has to be read from its message. That message also quotes the
server's whole answer, in which S3 may repeat the session token. Only the answer's code and summary are kept.
"""

import errno
import os
import re

from obstore.exceptions import (
    AlreadyExistsError,
    GenericError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)

from nli_dist.errors import first_line

_STATUS = re.compile(r"Server returned non-2xx status code: ((\d{3})[\w ]*)")
_FIELD = re.compile(r"<(Code|Message)>([^<\n]*)")
_CAUSE = re.compile(r'message: "([^"\n]+)"|InvalidCertificate\(\s*(\w+)')


class Conflict(OSError):
    """The file was not the version that the request named."""


class Unsupported(OSError):
    """The server does not implement this kind of request."""


def translate(error: Exception, uri: str) -> OSError:
    """Return the error to raise for a failed request. It is a `ConnectionError` if trying again may help."""
    text, _, details = str(error).partition("\n\nDebug source:")
    match, fields = _STATUS.search(text), dict(_FIELD.findall(text))
    status, is_login = int(match[2]) if match else None, "Error performing token request" in text
    if match or fields:
        reason = ": ".join([match[1], *fields.values()] if match else fields.values())
    else:
        causes = ["".join(cause) for cause in _CAUSE.findall(details)]
        reason = ": ".join([text.rpartition(" - ")[2].partition("\n")[0], *causes[-1:]])
    message = f"{uri}: {'logging in failed: ' if is_login else ''}{first_line(OSError(reason))}"

    if fields.get("Code") in ("NoSuchUpload", "InvalidBlockList"):  # The request that joins the parts was repeated.
        return ConnectionError(message)
    if isinstance(error, AlreadyExistsError | PreconditionError):
        return Conflict(f"{uri} was replaced while it was in use.")
    if isinstance(error, FileNotFoundError) or (status == 404 and not is_login):
        has_no_bucket = fields.get("Code") in ("NoSuchBucket", "ContainerNotFound")
        return FileNotFoundError(errno.ENOENT, "No such bucket" if has_no_bucket else os.strerror(errno.ENOENT), uri)
    if isinstance(error, PermissionDeniedError | UnauthenticatedError) or status in (401, 403):
        return PermissionError(message)
    if status == 501 or fields.get("Code") == "NotImplemented":
        return Unsupported(message)
    if isinstance(error, GenericError) and (status is None or status in (408, 429) or status >= 500):
        return ConnectionError(message)
    return OSError(message)
