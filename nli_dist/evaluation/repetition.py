"""Find the repeated texts and the groups in a set, so that tests do not count repeats as independent evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nli_dist.data.groups import Groups, grouping_columns
from nli_dist.data.rows import Rows
from nli_dist.data.samples import batches
from nli_dist.evaluation.intervals import FEWEST_GROUPS, design_effect
from nli_dist.io.readers.columns import GROUP

_ABOUT_EQUAL = 0.1
"""The audit says that rows are grouped by hypothesis if the numbers of groups and hypotheses are within this fraction."""


@dataclass(frozen=True)
class Repetition:
    """The 64-bit keys of the premise, the hypothesis and the group of each row of a set."""

    premises: np.ndarray
    hypotheses: np.ndarray
    groups: np.ndarray
    summary: dict[str, Any]
    """The audit's `groups` entry: the number of groups, what defines them, and how often each text repeats."""

    @staticmethod
    def of(rows: Rows, premises: np.ndarray, hypotheses: np.ndarray) -> "Repetition":
        """Find the groups of a set. `premises` and `hypotheses` are the `loose_hashes` of all its texts."""
        groups, has_column = Groups.of([rows]), GROUP in grouping_columns(rows)
        keys = premises
        if has_column or groups.joins_hypotheses:
            keys = np.concatenate([groups.keys(batch) for batch in batches(rows.shards)])
        count = 1 + int(np.count_nonzero(np.diff(np.sort(keys))))
        texts = {"premise": _text_counts(premises, keys), "hypothesis": _text_counts(hypotheses, keys)}
        by = "column" if has_column else "premise"
        if groups.joins_hypotheses and not has_column:
            by = "hypothesis" if abs(count / texts["hypothesis"]["distinct"] - 1) <= _ABOUT_EQUAL else "either text"
        summary = {"n": count, "by": by, "column": rows.names.get("group") if has_column else None, **texts}
        return Repetition(premises, hypotheses, keys, summary)

    def design_effect(self, places: np.ndarray, terms: np.ndarray) -> float:
        """Return the largest design effect of a sum over these rows, when grouped by group, by premise or by hypothesis.

        The groups alone are not enough, because a claim that occurs in every group is still one claim. As for an
        interval, a grouping that has only a few values in the whole set is left out.
        """
        kinds = (
            (self.groups, self.summary["n"]),
            (self.premises, self.summary["premise"]["distinct"]),
            (self.hypotheses, self.summary["hypothesis"]["distinct"]),
        )
        numbered = (np.unique(keys[places], return_inverse=True)[1] for keys, n in kinds if n >= FEWEST_GROUPS)
        return max((design_effect(terms, numbers) for numbers in numbered), default=1.0)


def _text_counts(texts: np.ndarray, groups: np.ndarray) -> dict[str, int]:
    """Count the distinct texts, and the rows whose text also occurs in another group."""
    order = np.argsort(texts)
    starts = np.flatnonzero(np.append(True, np.diff(texts[order]) != 0))
    groups = groups[order]
    crosses = np.minimum.reduceat(groups, starts) != np.maximum.reduceat(groups, starts)
    return {"distinct": len(starts), "rows_across_groups": int(np.diff(starts, append=len(texts))[crosses].sum())}
