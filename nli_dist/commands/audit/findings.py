"""The findings of an audit, as sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nli_dist.data.groups import FIXED_QUESTION_RATIO
from nli_dist.evaluation.partial_input import TEXTS
from nli_dist.labels import BINARY
from nli_dist.plurals import counted
from nli_dist.reports.text import checked_artifacts, column_titles, interval_text
from nli_dist.text.artifacts import DESCRIPTIONS
from nli_dist.text.words import NOT_ENGLISH

Audit = Mapping[str, Any]
_MIN_SKEW = 0.05  # A smaller skew does not matter, even if it is significant.
_USUAL_REPEATS = {"premise": 5, "hypothesis": 1.5}
"""More rows than this for each distinct text get a finding. SNLI has 3.6 for each premise, and 1.2 for each hypothesis."""
_MIN_SHARED = 0.25
"""A finding warns about the hold-out if this share of the rows have a text that also occurs in another group."""
_PLURALS = {"premise": "premises", "hypothesis": "hypotheses"}


def findings(audit: Audit) -> list[str]:
    sentences, titles = [], column_titles(audit["columns"])
    for text in TEXTS:
        if (part := audit[f"{text}_only"]) and part["significant"]:
            column = "" if titles[text] == text else f" ({titles[text]})"
            sentences.append(
                f"The {text} alone{column} gives the label away: a model that sees nothing else scores {part['accuracy']:.1%}, "
                f"against {part['majority']:.1%} for the commonest label."
            )
    if cues := [f"{_quoted(words[:3])} for {label}" for label, words in audit["words"].items() if words]:
        sentences.append(f"The strongest give-away words are {'; '.join(cues[:5])}.")
    parts = {DESCRIPTIONS[name].format(**titles): part for name, part in checked_artifacts(audit).items()}
    for column, values in audit["slices"].items():
        value = max(values, key=lambda value: _skew(values[value], audit))
        parts[f"the {column} '{value}'"] = values[value]
    for description, part in parts.items():
        if _skew(part, audit) >= _MIN_SKEW:
            label = part["leans_to"]
            sentences.append(
                f"Rows with {description} ({part['share']:.1%} of all) are {part['labels'][label]:.0%} {label}, "
                f"against {audit['labels'][label]['share']:.0%} overall."
            )
    sentences = sentences or [_nothing_found(audit)]
    if not audit["english"]:
        sentences.append(NOT_ENGLISH)
    if _repeats_notably(audit):
        sentences += repetition(audit)
    if audit["duplicates"]["n"]:
        sentences.append(
            f"Rows that repeat an earlier pair: {audit['duplicates']['n']:,}. "
            f"Pairs with conflicting labels: {audit['conflicts']['n']:,}."
        )
    for name, part in audit["leakage"].items():
        sentences += _other_set_findings(name, part, audit)
    return sentences


def _skew(part: Mapping[str, Any], audit: Audit) -> float:
    """Return how much more common a label is in a part of the set than in the whole, or 0 if that is not significant."""
    label = part["leans_to"]
    return part["labels"][label] - audit["labels"][label]["share"] if part["significant"] else 0.0


def _quoted(cues: Sequence[Mapping[str, Any]]) -> str:
    """Quote each word. `repr` is not used, because it would escape the zero-width non-joiner in a Persian word."""
    return ", ".join(f'"{cue["word"]}"' if "'" in cue["word"] else f"'{cue['word']}'" for cue in cues)


def _nothing_found(audit: Audit) -> str:
    checked = ["give-away words", *(["each text alone"] if audit["hypothesis_only"] else []), *checked_artifacts(audit)]
    return f"No shortcut stands out from chance in {counted(audit['n'], 'row')}. Checked: {', '.join(checked)}."


def _repeats_notably(audit: Audit) -> bool:
    groups = audit["groups"]
    pairs = audit["n"] - audit["duplicates"]["n"]  # Repeated pairs are reported in another finding.
    return groups["by"] == "column" or any(pairs > _USUAL_REPEATS[text] * groups[text]["distinct"] for text in TEXTS)


def repetition(audit: Audit) -> Iterator[str]:
    """Describe how often the texts repeat, how the rows are grouped, and which texts a hold-out would still share."""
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
        if (share := groups[text]["rows_across_groups"] / audit["n"]) >= _MIN_SHARED:
            why = f"{share:.0%} of the rows have a {text} that also occurs in another group"
            if groups[text]["distinct"] <= FIXED_QUESTION_RATIO:
                why = f"with only {groups[text]['distinct']}, there are too few to hold out"
            yield (
                f"A hold-out will share {_PLURALS[text]} with the training rows: {why}. "
                f"So validation scores may be too high for new {_PLURALS[text]}."
            )


def _other_set_findings(name: str, other: Mapping[str, Any], audit: Audit) -> Iterator[str]:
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
    verdict = "Each text alone works" if works else "Neither text alone works"
    if len(works) == 1:
        verdict = f"The {works[0]} alone works"
    yield (
        f"{verdict} on {where}{merged}: this set's hypothesis-only model scores {score_text(scores)} and its "
        f"premise-only model {score_text(other['premise_only'])}, against {scores['majority']:.1%} for the commonest label there."
    )


def score_text(scores: Mapping[str, Any]) -> str:
    """Format an accuracy with its 95% interval."""
    return f"{scores['accuracy']:.1%} ({interval_text(scores['interval'])})"
