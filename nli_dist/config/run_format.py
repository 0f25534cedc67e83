"""The format of a run: the rules by which it reads, splits and orders its rows.

A run keeps the format that it began with, so that a later release resumes it with the same batches.

- Format 1 cuts words by version 1 of `data.words`, takes no further spellings of NLI's labels, and fits no temperature.
- Formats 1 and 2 hold out premises without regard to labels or groups, fold the experts by text, leave a lone training
  set unmixed, call a row hard below 0.35 whatever its label, and have fixed defaults where format 3 has `auto`.
"""

from nli_dist.config.recipes import override_keys
from nli_dist.config.schema import Config

RUN_FORMAT = 3

FIXED_DEFAULTS = {"train.warmup_steps": 1000, "train.eval_every": 1000, "debias.budget": 0.005}
"""The defaults of formats 1 and 2, for the settings whose default is now `auto`."""


def with_defaults_of(run_format: int, config: Config) -> Config:
    """The settings as a run of that format understands them, so that the recipe that began a run also resumes it."""
    if run_format >= 3:
        return config
    settings = config.flat()
    fixed = {key: value for key, value in FIXED_DEFAULTS.items() if settings[key] == "auto"}
    return Config.parse(override_keys(config.model_dump(), fixed))


def words_version(run_format: int) -> int:
    """The version of `data.words` by which a run of that format cuts text into words."""
    return min(run_format, 2)
