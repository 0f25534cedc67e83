"""Datasets from the Hugging Face Hub, which are read from the Arrow files that `datasets` caches."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from nli_dist.errors import InputError, first_line
from nli_dist.io.storage import Location

SHORT_NAMES = {"snli": "stanfordnlp/snli", "mnli": "nyu-mll/multi_nli"}
PREFIXES = ("hf:", *(f"{name}:" for name in SHORT_NAMES))


@dataclass(frozen=True)
class HubSplit:
    """One split of a Hub dataset, as named by a text such as `snli:test` or `hf:OWNER/NAME:CONFIG:SPLIT`."""

    spec: str
    path: str
    config: str | None
    split: str

    @staticmethod
    def parse(spec: str) -> "HubSplit":
        prefix, *parts = spec.split(":")
        if prefix in SHORT_NAMES:
            parts.insert(0, SHORT_NAMES[prefix])
        # A slice such as train[:100] is refused, because the cached files hold the whole split.
        if len(parts) not in (2, 3) or not all(parts) or not re.fullmatch(r"[\w.-]+", parts[-1]):
            raise InputError(
                f"{spec} does not name one whole split of a dataset. Write snli:test, mnli:validation_matched, "
                "hf:OWNER/NAME:SPLIT or hf:OWNER/NAME:CONFIG:SPLIT."
            )
        return HubSplit(spec, parts[0], parts[1] if len(parts) == 3 else None, parts[-1])

    @property
    def name(self) -> str:
        if not self.spec.startswith("hf:"):
            return self.spec
        return ":".join(filter(None, [Path(self.path).name, self.config, self.split]))

    def files(self) -> tuple[Location, ...]:
        """Return the split's cached files, and download them first if necessary."""
        # These are slow to import, and a served model is installed without `datasets`.
        import datasets
        import huggingface_hub.utils

        try:
            with _no_progress_bars(datasets.utils, huggingface_hub.utils):
                dataset = datasets.load_dataset(self.path, self.config, split=self.split, keep_in_memory=False)
        except Exception as error:  # The network, the Hub and each loader raise different types of error.
            raise InputError(f"Cannot load {self.spec} with `datasets`: {first_line(error)}") from None
        return tuple(Location.of(file["filename"]) for file in dataset.cache_files)


@contextmanager
def _no_progress_bars(*libraries: ModuleType) -> Iterator[None]:
    enabled = [library for library in libraries if not library.are_progress_bars_disabled()]
    for library in enabled:
        library.disable_progress_bars()
    try:
        yield
    finally:
        for library in enabled:
            library.enable_progress_bars()
