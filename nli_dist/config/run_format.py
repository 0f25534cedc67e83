"""The run format: the version of the rules by which a run reads, splits and orders its rows.

A run keeps the format that it began with, so that a later release resumes it with the same batches.

- Format 1 splits text into words by version 1 of `text.words`, accepts fewer spellings of NLI's labels, and fits no
  temperature.
- Formats 1 and 2 choose the hold-out by premise, without regard to labels or groups. They assign rows to the experts'
  folds by their text, and do not mix the rows of a single training set. They count a row as hard if the expert gives
  its label less than 0.35, however common that label is. They have fixed defaults where format 3 has `auto`.
"""

from nli_dist.config.recipes import override_keys
from nli_dist.config.schema import Config

RUN_FORMAT = 3

FIXED_DEFAULTS = {"train.warmup_steps": 1000, "train.eval_every": 1000, "debias.budget": 0.005}
"""The defaults of formats 1 and 2, for the settings whose default is now `auto`."""


def with_defaults_of(run_format: int, config: Config) -> Config:
    """Replace `auto` by the fixed defaults of an older format, so that the recipe that began a run resumes it."""
    if run_format >= 3:
        return config
    settings = config.flat()
    fixed = {key: value for key, value in FIXED_DEFAULTS.items() if settings[key] == "auto"}
    return Config.parse(override_keys(config.model_dump(), fixed))


def words_version(run_format: int) -> int:
    """Return the version of `text.words` by which a run of this format splits text into words."""
    return min(run_format, 2)
