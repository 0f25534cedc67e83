"""What repeats in a set, and tests of its labels that do not take repeats for independent evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nli_dist.data.groups import Groups, grouping_columns
from nli_dist.data.rows import Rows
from nli_dist.data.samples import batches
from nli_dist.evaluation.intervals import FEWEST_GROUPS, design_effect
from nli_dist.io.readers.columns import GROUP

_ABOUT_EQUAL = 0.1
"""The groups are said to be the hypotheses if their numbers differ by this share at most."""


def _group_keys(rows: Rows, groups: Groups) -> np.ndarray:
    return np.concatenate([groups.keys(batch) for batch in batches(rows.shards)])


@dataclass(frozen=True)
class Repetition:
    """For each row of a set, a 64-bit key of its premise, of its hypothesis and of its group."""

    premises: np.ndarray
    hypotheses: np.ndarray
    groups: np.ndarray
    summary: dict[str, Any]
    """The audit's `groups`: how many there are, what makes them, and how often each text repeats."""

    @staticmethod
    def of(rows: Rows, premises: np.ndarray, hypotheses: np.ndarray) -> "Repetition":
        """`premises` and `hypotheses` are the `loose_hashes` of all the rows' texts."""
        found, named = Groups.of([rows]), GROUP in grouping_columns(rows)
        keys = _group_keys(rows, found) if named or found.joins_hypotheses else premises
        count = 1 + int(np.count_nonzero(np.diff(np.sort(keys))))
        texts = {"premise": _text_counts(premises, keys), "hypothesis": _text_counts(hypotheses, keys)}
        by = "column" if named else "premise"
        if found.joins_hypotheses and not named:
            by = "hypothesis" if abs(count / texts["hypothesis"]["distinct"] - 1) <= _ABOUT_EQUAL else "either text"
        summary = {"n": count, "by": by, "column": rows.names.get("group") if named else None, **texts}
        return Repetition(premises, hypotheses, keys, summary)

    def design_effect(self, places: np.ndarray, terms: np.ndarray) -> float:
        """The design effect of a sum over these rows: the largest of those by group, by premise and by hypothesis.

        A claim that stands in every group is still one claim, so the groups alone are not enough here. A kind of key
        that has only a few values in the whole set is left out, as it is for an interval.
        """
        kinds = (
            (self.groups, self.summary["n"]),
            (self.premises, self.summary["premise"]["distinct"]),
            (self.hypotheses, self.summary["hypothesis"]["distinct"]),
        )
        numbered = (np.unique(keys[places], return_inverse=True)[1] for keys, n in kinds if n >= FEWEST_GROUPS)
        return max((design_effect(terms, numbers) for numbers in numbered), default=1.0)


def _text_counts(texts: np.ndarray, groups: np.ndarray) -> dict[str, int]:
    """The number of distinct texts, and of rows whose text also stands in another group."""
    order = np.argsort(texts)
    starts = np.flatnonzero(np.append(True, np.diff(texts[order]) != 0))
    groups = groups[order]
    crosses = np.minimum.reduceat(groups, starts) != np.maximum.reduceat(groups, starts)
    return {"distinct": len(starts), "rows_across_groups": int(np.diff(starts, append=len(texts))[crosses].sum())}
