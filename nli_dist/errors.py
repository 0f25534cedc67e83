"""The errors that users see. Each has a short message that names the cause, and no secret."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

from nli_dist.addresses import holds_secret, redact, redact_library_text, redact_record

logging.getLogger("nli_dist").addFilter(redact_record)  # here, since every use of the package imports this module

S3_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class NliDistError(Exception):
    """The base of every error that nli-dist raises on purpose."""

    exit_code = 1

    def __init__(self, *args: object) -> None:
        super().__init__(*(redact(each) if isinstance(each, str) else each for each in args))


class InputError(NliDistError):
    """A setting, file or argument cannot be used as given."""

    exit_code = 2


class DamagedFile(InputError, ValueError):
    """A file that nli-dist stored no longer holds what was written."""


class RunError(NliDistError):
    """Work started and could not finish."""


class Diverged(RunError):
    """The loss or the weights are no longer finite numbers."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or lists them all."""
    choices = sorted(known)
    nearest = get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """A library's error, cut to fit in one of ours."""
    lines = redact_library_text(str(error)).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def refuse_secret(what: str, address: str, advice: str) -> None:
    """Refuse an address that holds a secret, without repeating it. `advice` says where the secret belongs."""
    if holds_secret(address):
        raise InputError(
            f"{what} holds a login, or a part after ? or # that may be a token. "
            f"Keep credentials out of addresses: {advice}."
        )


def check_version(stored: object, newest: int, what: str) -> None:
    """Refuse a stored format that this release cannot read. It reads every version from 1 to `newest`."""
    if stored not in range(1, newest + 1):
        raise InputError(f"{what} has format version {stored}; this release reads up to {newest}. Upgrade nli-dist.")
