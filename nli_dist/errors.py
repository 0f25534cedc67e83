"""The errors that nli-dist raises, and helpers for their messages. A message names the cause, and holds no secret."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches

from nli_dist.addresses import holds_secret, redact, redact_library_text, redact_record
from nli_dist.wording import Message, wordings

# The filter is added here because every use of the package imports this module.
logging.getLogger("nli_dist").addFilter(redact_record)

CREDENTIALS = {
    "s3": "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use an AWS profile or role",
    "gs": "set GOOGLE_APPLICATION_CREDENTIALS, or use the machine's service account",
    "az": "set AZURE_STORAGE_ACCOUNT_NAME, with AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN or a managed identity",
}
"""For the scheme of each cloud's storage, advice on how to log in to it."""


class NliDistError(Exception):
    """The base class of every error that nli-dist raises on purpose.

    `str(error)` is a short message for the user. Logins and tokens are removed from any address in it.

    Attributes:
        exit_code: The status with which the command line exits after this error.

    Example:
        >>> print(NliDistError("Cannot reach https://me:hunter2@mlflow.example.com."))
        Cannot reach https://mlflow.example.com.
    """

    exit_code = 1

    def __init__(self, *args: object) -> None:
        super().__init__(*map(_redacted, args))


def _redacted(value: object) -> object:
    if isinstance(value, Message):
        return Message(*map(redact, wordings(value)))
    return redact(value) if isinstance(value, str) else value


class InputError(NliDistError):
    """A setting, a file or an argument cannot be used. The same call will fail again until that input is corrected.

    The command line exits with status 2.

    Example:
        >>> import nli_dist
        >>> try:
        ...     nli_dist.train(None, {"data.train": "train.jsonl", "train.epoch": 2})
        ... except nli_dist.InputError as error:
        ...     print(error)
        Unknown key 'train.epoch'. Did you mean 'train.epochs'?
    """

    exit_code = 2


class DamagedFile(InputError, ValueError):
    """A file that nli-dist stored no longer holds what was written."""


class RunError(NliDistError):
    """The work started but could not finish, for example because too many workers were lost.

    The command line exits with status 1. A run keeps its checkpoints, so the same call resumes it.

    Example:
        try:
            nli_dist.train("recipe.yaml")
        except nli_dist.RunError as error:
            print(f"Training stopped: {error}")
    """


class Diverged(RunError):
    """The loss or the weights are no longer finite numbers."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the item of `known` nearest to `word`, or lists all items if none is near."""
    choices = sorted(known)
    nearest = get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, shortened and without secrets, to quote in one of our messages."""
    lines = redact_library_text(str(error)).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def refuse_secret(what: str, address: str, advice: str) -> None:
    """Raise `InputError` if the address holds a secret. `what` names the address, and `advice` says where secrets
    belong."""
    if holds_secret(address):
        raise InputError(
            f"{what} holds a login, or a part after ? or # that may be a token. "
            f"Keep credentials out of addresses: {advice}."
        )


def check_version(stored: object, newest: int, what: str) -> None:
    """Raise `InputError` unless the stored format version is from 1 to `newest`. `what` names the file."""
    if stored not in range(1, newest + 1):
        raise InputError(f"{what} has format version {stored}; this release reads up to {newest}. Upgrade nli-dist.")
