"""The server's settings. They are the flags of `nli-dist serve`, and the `args` of an application in Ray Serve's config."""

import os
import re

from pydantic import BaseModel, ConfigDict, Field

from nli_dist.errors import InputError
from nli_dist.serving.defaults import BATCH_TOKENS, MAX_QUEUE, TOKEN_VARIABLE

_TOKEN = re.compile(r"[!-~]{16,}")


class ServerSettings(BaseModel):
    """What to serve, and how. No secret is among these, since Ray shows them in its logs and its dashboard."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    """A run's folder, an MLflow URI or a Hugging Face classifier. An alias, as in `models:/nli@champion`, is followed."""
    model_labels: list[str] | dict[str, str] | None = None
    precision: str | None = None
    long: str | None = None
    max_length: int | None = None
    window: int | None = None
    window_label: str | None = None
    """These six are as in `load_model`."""
    imports: list[str] = []
    """The modules of custom methods, which are imported before a model is opened."""
    batch_tokens: int = Field(BATCH_TOKENS, ge=1)
    """Requests that wait together share a batch of up to about this many tokens."""
    max_queue: int = Field(MAX_QUEUE, ge=1)
    """How many short requests may wait at one replica. Further ones get the status 503."""
    cpus: int = Field(2, ge=1)
    """The cores that each replica reserves, and the threads that its model uses."""
    gpus: float = Field(0, ge=0, le=1)
    """The share of a GPU that each replica reserves."""
    allow_anonymous: bool = False
    """Whether the server may run without a bearer token."""

    def token(self) -> str | None:
        """Return the token that clients must send, or None if they need none. A token that is set is always required."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if token and not _TOKEN.fullmatch(token):
            raise InputError(f"{TOKEN_VARIABLE} must have 16 or more ASCII characters, without spaces.")
        if not (token or self.allow_anonymous):
            raise InputError(
                f"Other machines could reach this server, so it needs a bearer token. Set {TOKEN_VARIABLE} to a long "
                "random text, or turn the check off with --allow-anonymous (allow_anonymous in Ray Serve's config)."
            )
        return token or None
