"""A command and its resolved recipe, as one word that no shell or environment expansion can alter."""

import base64
import json
import zlib
from dataclasses import asdict, dataclass, field
from typing import Any

from nli_dist.config.base import refuse_secrets
from nli_dist.errors import InputError, check_version

FORMAT_VERSION = 2
MAX_CHARACTERS = 60_000  # KubeRay puts it in one shell argument, and Linux limits those


@dataclass(frozen=True)
class Payload:
    command: str
    recipe: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)
    """The source of the user's own methods, by relative path. Format 1 has none."""

    def __post_init__(self) -> None:
        refuse_secrets(self.recipe)  # a search's and a study's values too, which no run has had yet

    @property
    def entrypoint(self) -> str:
        stored = json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})
        word = base64.urlsafe_b64encode(zlib.compress(stored.encode())).decode()
        if len(word) > MAX_CHARACTERS:
            raise InputError(
                f"The recipe{' with its method' * bool(self.files)} is too large to submit: over {MAX_CHARACTERS:,} characters "
                f"when compressed.{' Install the method as a package in the image.' * bool(self.files)}"
            )
        return f"python -m nli_dist run-submitted {word}"

    @staticmethod
    def decode(word: str) -> "Payload":
        try:
            stored = json.loads(zlib.decompress(base64.urlsafe_b64decode(word)))
        except (ValueError, zlib.error):
            raise InputError("This is not a job that `nli-dist submit` made.") from None
        check_version(stored.get("format_version"), FORMAT_VERSION, "The submitted job")
        return Payload(stored["command"], stored["recipe"], stored.get("files", {}))
