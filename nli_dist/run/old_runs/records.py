"""How the `run.json` and `search.json` of earlier releases differ from today's."""

from typing import Annotated

from pydantic import AliasChoices, Field

from nli_dist.config.schema import Config

StoredRunFormat = Annotated[int, Field(validation_alias=AliasChoices("run_format", "words_version"))]
"""The format that a run or a search began with. Records of version 2 call it `words_version`, and those of 1 lack it."""

WEIGHTS_ONLY = {
    "origin": ("model.train.init_from", "model.encoder"),
    "teacher": ("model.method.teacher",),
    "labeller": ("model.data.augment.teacher",),
}
"""The names of the old fingerprints of models, which cover little but the weights, and the names that replace each."""


def guess_run_format(config: Config) -> int:
    """Return a run's format from the keys in its `config.yaml`, for a run whose `run.json` is damaged."""
    # The key `data.header` came with format 2, `data.columns.group` with format 3, and `data.long` with format 4.
    return (
        1 + len({"header", "long"} & config.data.model_fields_set) + ("group" in config.data.columns.model_fields_set)
    )
