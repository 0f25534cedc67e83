"""The run format: the version of the rules by which a run reads, splits and orders its rows.

A run keeps the format that it began with, so that a later release resumes it with the same batches.

- Format 1 splits text into words by version 1 of `text.words`, accepts fewer spellings of NLI's labels, and fits no
  temperature.
- Formats 1 and 2 choose the hold-out by premise, without regard to labels or groups. They assign rows to the experts'
  folds by their text, and do not mix the rows of a single training set. They count a row as hard if the expert gives
  its label less than 0.35, however common that label is. They have fixed defaults where format 3 has `auto`.
- Formats 1 to 3 cut long pairs, so in them `data.long=auto` means `cut`. Format 4 differs from 3 in nothing else.
"""

from dataclasses import dataclass

RUN_FORMAT = 4

FIXED_DEFAULTS = {"train.warmup_steps": 1000, "train.eval_every": 1000, "debias.budget": 0.005}
"""The defaults of formats 1 and 2, for the settings whose default is now `auto`."""


def old_defaults(run_format: int) -> dict[str, object]:
    """Return what `auto` stands for in a run of this format, for each setting in which that has changed since."""
    return {**(FIXED_DEFAULTS if run_format < 3 else {}), **({"data.long": "cut"} if run_format < 4 else {})}


@dataclass(frozen=True)
class FormatRules:
    """The rules by which a run of one format is planned and prepared. The defaults are those of the current format."""

    number: int = 3
    """The first format with these rules. Cache keys hold it, so that formats with the same rules share their entries."""
    respects_groups: bool = True
    """Whether the hold-out and the experts' folds keep groups of rows whole."""
    mixes_evenly: bool = True
    skips_unreadable: bool = True
    """Whether a teacher leaves out the rows that it cannot read."""
    refuses_seen_validation: bool = True
    """Whether a validation file is refused if many of its rows are also training rows."""
    fingerprints_slices: bool = True
    """Whether a resumed run must keep `data.slices`, if the worst slice chooses its best checkpoint."""
    words_version: int = 2
    """The version of `text.words` by which text is split into words."""
    limits_expert_bytes: bool = True
    """Whether the sample of rows that the saved expert is fitted on has a limit on its size in bytes."""
    fixed_label_share: float | None = None
    """If it is set, the hard subset treats every label as if it had this share of the training rows."""
    fits_temperature: bool = True
    inner_format: int = RUN_FORMAT
    """The format of the runs that train a shallow expert."""


def format_rules(run_format: int) -> FormatRules:
    if run_format >= 3:
        return FormatRules()
    return FormatRules(
        number=run_format,
        respects_groups=False,
        mixes_evenly=False,
        skips_unreadable=False,
        refuses_seen_validation=False,
        fingerprints_slices=False,
        words_version=run_format,
        limits_expert_bytes=False,
        fixed_label_share=1 / 3,
        fits_temperature=run_format == 2,
        inner_format=2,
    )
