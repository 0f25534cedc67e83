"""An audit in plain sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nli_dist.data.groups import FEWEST_CLAIMS
from nli_dist.evaluation.one_text import TEXTS
from nli_dist.labels import BINARY
from nli_dist.plurals import counted
from nli_dist.reports.text import column_titles
from nli_dist.text.artifacts import DESCRIPTIONS
from nli_dist.text.words import NOT_ENGLISH

Audit = Mapping[str, Any]
_WORTH_A_SENTENCE = 0.05  # a skew can be certain and still too small to matter
_USUAL_REPEATS = {"premise": 5, "hypothesis": 1.5}
"""The most rows to a distinct text that need no remark. SNLI has 3.6 to a premise, and 1.2 to a hypothesis."""
_MUCH_SHARED = 0.25
"""A hold-out is said to share a text if this share of the rows have one that also stands in another group."""
_PLURALS = {"premise": "premises", "hypothesis": "hypotheses"}


def findings(audit: Audit) -> list[str]:
    found, titles = [], column_titles(audit["columns"])
    for text in TEXTS:
        if (own := audit[f"{text}_only"]) and own["significant"]:
            column = "" if titles[text] == text else f" ({titles[text]})"
            found.append(
                f"The {text} alone{column} gives the label away: a model that sees nothing else scores {own['accuracy']:.1%}, "
                f"against {own['majority']:.1%} for the commonest label."
            )
    if cues := [f"{_quoted(own[:3])} for {label}" for label, own in audit["words"].items() if own]:
        found.append(f"The strongest give-away words are {'; '.join(cues[:5])}.")
    parts = {DESCRIPTIONS[name].format(**titles): own for name, own in checked_artifacts(audit).items()}
    for column, values in audit["slices"].items():
        value = max(values, key=lambda value: _skew(values[value], audit))
        parts[f"the {column} '{value}'"] = values[value]
    for what, own in parts.items():
        if _skew(own, audit) >= _WORTH_A_SENTENCE:
            label = own["leans_to"]
            found.append(
                f"Rows with {what} ({own['share']:.1%} of all) are {own['labels'][label]:.0%} {label}, "
                f"against {audit['labels'][label]['share']:.0%} overall."
            )
    found = found or [_nothing_found(audit)]
    if not audit["english"]:
        found.append(NOT_ENGLISH)
    if _repeats_notably(audit):
        found += repetition(audit)
    if audit["duplicates"]["n"]:
        found.append(
            f"Rows that repeat an earlier pair: {audit['duplicates']['n']:,}. "
            f"Pairs with conflicting labels: {audit['conflicts']['n']:,}."
        )
    for name, own in audit["leakage"].items():
        found += _against(name, own, audit)
    return found


def _skew(part: Mapping[str, Any], audit: Audit) -> float:
    """How much commoner a label is in a part of the set than in the whole, where that is beyond chance."""
    label = part["leans_to"]
    return part["labels"][label] - audit["labels"][label]["share"] if part["significant"] else 0.0


def _quoted(cues: Sequence[Mapping[str, Any]]) -> str:
    """Not by `repr`, which would write the non-joiner in a Persian word as an escape."""
    return ", ".join(f'"{cue["word"]}"' if "'" in cue["word"] else f"'{cue['word']}'" for cue in cues)


def checked_artifacts(audit: Audit) -> dict[str, Any]:
    """Outside English, the negation artifact is an accident of spelling: Portuguese "no" means "in the"."""
    return {name: own for name, own in audit["artifacts"].items() if audit["english"] or name != "negation"}


def _nothing_found(audit: Audit) -> str:
    checked = ["give-away words", *["each text alone"] * bool(audit["hypothesis_only"]), *checked_artifacts(audit)]
    return (
        f"No shortcut stands out from chance in {counted(audit['n'], 'row')}, of those checked: {', '.join(checked)}."
    )


def _repeats_notably(audit: Audit) -> bool:
    groups = audit["groups"]
    pairs = audit["n"] - audit["duplicates"]["n"]  # repeated pairs have a sentence of their own
    return groups["by"] == "column" or any(pairs > _USUAL_REPEATS[text] * groups[text]["distinct"] for text in TEXTS)


def repetition(audit: Audit) -> Iterator[str]:
    """How often the texts repeat, how the rows are grouped, and what a hold-out shares with the rest all the same."""
    groups = audit["groups"]
    distinct = {
        text: counted(groups[text]["distinct"], f"distinct {text}", f"distinct {_PLURALS[text]}") for text in TEXTS
    }
    by = {"column": f"the column '{groups['column']}'", "either text": "a shared premise or hypothesis"}
    yield (
        f"The {counted(audit['n'], 'row has', 'rows have')} {distinct['premise']} and {distinct['hypothesis']}. "
        f"Grouping by {by.get(groups['by'], groups['by'])} gives {counted(groups['n'], 'group')}. "
        "A hold-out keeps each group whole."
    )
    for text in TEXTS:
        if (share := groups[text]["rows_across_groups"] / audit["n"]) >= _MUCH_SHARED:
            why = f"{share:.0%} of the rows have a {text} that also stands in another group"
            if groups[text]["distinct"] <= FEWEST_CLAIMS:
                why = f"with only {groups[text]['distinct']}, there are too few to hold out"
            yield (
                f"A hold-out will share {_PLURALS[text]} with the training rows: {why}. "
                f"So validation scores may be too high for new {_PLURALS[text]}."
            )


def _against(name: str, other: Mapping[str, Any], audit: Audit) -> Iterator[str]:
    premises, hypotheses = (
        f"{n:,} ({n / other['of']:.1%})" for n in (other["shared_premise"], other["shared_hypothesis"])
    )
    yield (
        f"Of the {counted(other['of'], 'row')} of {name}, {counted(other['n'], 'is', 'are')} in this set too. "
        f"Rows that share a premise with this set: {premises}. Rows that share a hypothesis: {hypotheses}."
    )
    if not (scores := other["hypothesis_only"]):
        yield f"The one-text models were not scored on {name}, since it does not have two of this set's labels."
        return
    where = (
        name if scores["n"] == other["of"] else f"the {counted(scores['n'], 'row')} of {name} with this set's labels"
    )
    merged = ", scored as entailed or not" if tuple(scores["labels"]) == BINARY != tuple(audit["labels"]) else ""
    works = [text for text in TEXTS if other[f"{text}_only"]["significant"]]
    verdict = (
        f"The {works[0]} alone works"
        if len(works) == 1
        else "Each text alone works"
        if works
        else "Neither text alone works"
    )
    yield (
        f"{verdict} on {where}{merged}: this set's hypothesis-only model scores {score_text(scores)} and its "
        f"premise-only model {score_text(other['premise_only'])}, against {scores['majority']:.1%} for the commonest label there."
    )


def score_text(scores: Mapping[str, Any]) -> str:
    """An accuracy with its 95% interval."""
    low, high = scores["interval"]
    return f"{scores['accuracy']:.1%} ({100 * low:.1f} to {100 * high:.1f})"
