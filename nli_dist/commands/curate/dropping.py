"""The `--drop` option, which decides the rows that the clean file leaves out."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from nli_dist.commands.curate.marks import Marks
from nli_dist.commands.curate.z_filter import z_filter
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError, suggestion
from nli_dist.wording import argument

Drop = str | Sequence[str] | Mapping[str, float | None]
"""The kinds of row to drop are a text such as `"conflicts,doubted=0.05"`, a list, or a mapping from each kind to its
share."""

REASONS = (None, "leak", "repeat", "conflict", "doubted", "z-filter")
"""A reason's code is its index here, so 0 means that the row is kept. A row is dropped for the first reason that applies."""
_DEFAULT_SHARES = {"doubted": 0.03, "z-filter": 0.2}
_SPELLINGS = {
    "leak": "leak leaks",
    "repeat": "repeat repeats duplicate duplicates",
    "conflict": "conflict conflicts",
    "doubted": "doubted doubt doubts doubtedlabels labeldoubt",
    "z-filter": "z zfilter zfiltering",
}


def parse_drop(drop: Drop) -> dict[str, float]:
    """Return each reason for dropping rows, with the largest share of the labelled rows that it may drop."""
    if isinstance(drop, Mapping):
        drop = [kind if share is None else f"{kind}={share}" for kind, share in drop.items()]
    limits = {"leak": 1.0, "repeat": 1.0}
    for item in filter(str.strip, (drop if isinstance(drop, str) else ",".join(drop)).split(",")):
        name, *share = map(str.strip, re.split("[=:]", item, maxsplit=1))
        plain = re.sub(r"[-_ ]", "", name.lower())
        reason = next((reason for reason, names in _SPELLINGS.items() if plain in names.split()), None)
        if reason is None:
            raise InputError(
                f"{argument('--drop')} has no kind '{name[:40]}'. {suggestion(name, ['conflicts', *_DEFAULT_SHARES])}"
            )
        if share and reason not in _DEFAULT_SHARES:
            raise InputError(f"{argument('--drop', name)} drops every such row, so it takes no share.")
        limits[reason] = _share(name, share[0]) if share else _DEFAULT_SHARES.get(reason, 1.0)
    return limits


def _share(name: str, text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise InputError(
            f"{argument('--drop', name)} takes a share from 0 to 1, such as {name}=0.03 or {name}=3%, not '{text[:40]}'."
        )
    return share


def choose_reasons(rows: Rows, marks: Marks, doubt: np.ndarray | None, limits: Mapping[str, float]) -> np.ndarray:
    """Return each row's code in `REASONS`."""
    codes, flags = np.zeros(len(rows), np.int8), marks.flags
    for code, reason in enumerate(REASONS):
        if reason is None or reason not in limits:
            continue
        remaining, limit = codes == 0, round(limits[reason] * len(rows))
        if reason == "doubted":
            assert doubt is not None
            codes[highest(doubt, remaining, limit)] = code
        else:
            codes[remaining & flags[reason] if reason in flags else z_filter(rows, marks.gold, remaining, limit)] = code
    return codes


def highest(values: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of the `count` highest values where `among` is true, highest first. NaN values are skipped."""
    among = among & ~np.isnan(values)
    return np.argsort(np.where(among, -values, np.inf), kind="stable")[: min(count, among.sum())].copy()
