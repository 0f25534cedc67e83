"""What a model's scores on a set come to, in plain sentences. They name only what is beyond chance and large enough to matter."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import stats

from nli_dist.evaluation.examples import HARD, SUREST, Examples
from nli_dist.evaluation.scores import Accuracy, ArtifactScores, Conclusions, Contrast, SetScores
from nli_dist.evaluation.significance import CHANCE, chance_of_at_least, chance_of_excess
from nli_dist.plurals import counted
from nli_dist.reports.failures import Finding, basic_failures
from nli_dist.reports.text import column_titles
from nli_dist.text.artifacts import DESCRIPTIONS

_WORTH_A_SENTENCE = 0.05
_WELL_CALIBRATED = 0.02
_ENOUGH_CONTROLS = 20
_STRESS = {
    "word_overlap": "a tautology is added to the {hypothesis}",
    "negation": "a tautology with a negation is added to the {hypothesis}",
    "length_mismatch": "the {premise} is padded with tautologies",
    "spelling": "two letters of the {hypothesis} change places",
}


def conclude(scores: SetScores, names: Mapping[str, str], examples: Examples | None = None) -> Conclusions:
    """`names` are the set's own for its columns."""
    titles, examples = column_titles(names), examples or Examples()
    one_text = [*_hard(scores, titles)] or [*_premise_hidden(scores, titles)]
    shortcuts = [*_artifacts(scores, titles), *one_text, *_word_order(scores)]
    found = [*basic_failures(scores, titles), *(shortcuts or [_no_shortcut(scores, titles)])]
    found += [*_favoured_label(scores), *_stress(scores, titles), *_worst_slice(scores)]
    if scores.unreadable < scores.n:
        found.append(_calibration(scores))
    sentences, shown = [], {}
    for text, kind, title in found:
        if rows := kind and examples[kind]:
            shown[title] = rows
            text += f" Such errors: {titles['id']} {', '.join(str(row.id)[:40] for row in rows)}."
        sentences.append(text)
    if examples[SUREST]:
        shown["The errors of which it was surest"] = examples[SUREST]
    return Conclusions(findings=sentences, examples=shown)


def _no_shortcut(scores: SetScores, titles: Mapping[str, str]) -> Finding:
    if scores.artifacts["length"].pull is None:
        return Finding(
            "These scores were stored without the controls that show a shortcut. `nli-dist evaluate` has them."
        )
    text = f"No shortcut stands out from chance in {counted(scores.n, 'row')}."
    if scores.hard is None:
        text += f" The {titles['hypothesis']}'s give-away words are checked in full only with --expert-data."
    return Finding(text)


def _excess(contrast: Contrast | None) -> float:
    """How much more often it happens than among the controls, or 0 where that is small or may be chance."""
    if contrast is None or contrast.chance >= CHANCE or contrast.rate is None or contrast.control is None:
        return 0.0
    return excess if (excess := contrast.rate - contrast.control) >= _WORTH_A_SENTENCE else 0.0


def _right(part: Accuracy) -> int:
    return round((part.accuracy or 0) * part.n)


def _chance_of_worse(part: Accuracy, right: int, rows: int, scores: SetScores) -> float:
    return chance_of_excess([part.n - _right(part)], [part.n], [rows - right], [rows], scores.design_effect)


def _artifacts(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    checked = {name: own for name, own in scores.artifacts.items() if scores.english or name != "negation"}
    # Every row with the subset artifact has high overlap, so the two are one finding.
    checked.pop("overlap" if _excess(checked["subset"].pull) and not _excess(checked["overlap"].pull) else "subset")
    for name, own in sorted(checked.items(), key=lambda item: -_excess(item[1].pull)):
        what, label, pull = DESCRIPTIONS[name].format(**titles), own.aligned_label, own.pull
        if pull and _excess(pull):
            text = (
                f"It leans on {what}: it answers {label} for {pull.rate:.0%} of such rows that have another label, "
                f"against {pull.control:.0%} of other rows with the same labels."
            )
            if own.aligned.n:
                text += f" It scores {own.aligned.accuracy:.0%} where that shortcut is right, "
                text += f"and {own.conflicting.accuracy:.0%} where it is wrong."
        elif _is_everywhere_and_decisive(own, scores):
            text = (
                f"On rows with {what}, it scores {own.aligned.accuracy:.0%} where the label is {label}, and "
                f"{own.conflicting.accuracy:.0%} where it is not. Too few rows lack that to tell whether it leans on it "
                f"or only favours {label}."
            )
        else:
            continue
        yield Finding(text, ("artifact", name, label), f"Rows with {what}, wrongly answered {label}")


def _is_everywhere_and_decisive(own: ArtifactScores, scores: SetScores) -> bool:
    """As in a challenge set, all of whose rows have the artifact."""
    if own.pull is None or own.pull.control_n >= _ENOUGH_CONTROLS or own.n < 0.9 * scores.n:
        return False
    gap = (own.aligned.accuracy or 0) - (own.conflicting.accuracy or 0)
    return (
        gap >= 4 * _WORTH_A_SENTENCE
        and _chance_of_worse(own.conflicting, _right(own.aligned), own.aligned.n, scores) < CHANCE
    )


def _hard(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    if (errors := scores.hard_errors) and _excess(errors):
        yield Finding(
            f"It follows the shortcut expert, which by default reads the {titles['hypothesis']} alone: it is wrong on "
            f"{errors.rate:.0%} of the hard rows, where that expert fails, against {errors.control:.0%} of other rows "
            "with the same labels.",
            HARD,
            "Errors on the hard subset",
        )


def _premise_hidden(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    if probe := (scores.stress or {}).get("premise_hidden"):
        commonest = scores.commonest
        chance = chance_of_at_least(_right(probe), probe.n, commonest, scores.design_effect)
        if (probe.accuracy or 0) - commonest >= _WORTH_A_SENTENCE and chance < CHANCE:
            yield Finding(
                f"It has learned to answer from the {titles['hypothesis']} alone: with the {titles['premise']} hidden it "
                f"scores {probe.accuracy:.0%}, against {commonest:.0%} for the commonest label."
            )


def _word_order(scores: SetScores) -> Iterator[Finding]:
    if (probe := (scores.stress or {}).get("word_order_not_entailed")) and "entailment" in scores.labels:
        entailment = list(scores.labels).index("entailment")
        others, fooled = np.delete(scores.confusion, entailment, 0), probe.n - _right(probe)
        usual = int(others[:, entailment].sum()), int(others.sum())
        chance = chance_of_excess([fooled], [probe.n], [usual[0]], [usual[1]], scores.design_effect)
        if fooled > probe.n / 2 and chance < CHANCE:
            yield Finding(
                f"It ignores word order: it answers entailment for {fooled / probe.n:.0%} of the pairs made from this "
                "set's words in which the roles are changed. data.augment.word_order trains against that."
            )


def _favoured_label(scores: SetScores) -> Iterator[Finding]:
    confusion = np.array(scores.confusion)
    gold, answered = confusion.sum(1), confusion.sum(0)
    k = int((answered - gold).argmax())
    gained, lost = answered[k] - confusion[k, k], gold[k] - confusion[k, k]
    chance = chance_of_at_least(gained, gained + lost, 0.5, scores.design_effect)
    if gained - lost >= _WORTH_A_SENTENCE * scores.n and chance < CHANCE / len(gold):
        yield Finding(
            f"It favours the label {list(scores.labels)[k]}, which it gives to {answered[k] / scores.n:.0%} of the "
            f"rows, where {gold[k] / scores.n:.0%} have it."
        )


def _stress(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    if scores.stress:
        name = min(_STRESS if scores.english else ["spelling"], key=lambda name: _right((scores.stress or {})[name]))
        before, after = scores.stress["unchanged"], scores.stress[name]
        fall = (_right(before) - _right(after)) / before.n
        if fall >= _WORTH_A_SENTENCE and _chance_of_worse(after, _right(before), before.n, scores) < CHANCE / len(
            _STRESS
        ):
            yield Finding(
                f"Its accuracy falls from {before.accuracy:.0%} to {after.accuracy:.0%} when {_STRESS[name].format(**titles)}."
            )


def _worst_slice(scores: SetScores) -> Iterator[Finding]:
    every = [(column, value, own) for column, values in scores.slices.items() for value, own in values.items()]
    for column, value, own in sorted(every, key=lambda each: each[2].accuracy or 0):
        right, rows = round(scores.accuracy * scores.n) - _right(own), scores.n - own.n
        chance = (
            _chance_of_worse(own, right, rows, scores) if own.chance is None else own.chance
        )  # a stored run's lacks it
        if chance < CHANCE / len(every):
            yield Finding(
                f"Its worst slice is {column} '{value}': {own.accuracy:.1%} on {counted(own.n, 'row')}, against "
                f"{right / rows:.1%} on the rest.",
                ("slice", column, value),
                f"Errors where {column} is '{value}'",
            )
            return
    if every:
        yield Finding("No slice is worse than the rest beyond chance.")


def _calibration(scores: SetScores) -> Finding:
    """By Hosmer and Lemeshow's test over the bins. One is added to each variance, so that a bin of a few rows proves little."""
    n, sure, right = np.array([(own.n, own.confidence, own.accuracy) for own in scores.calibration.bins if own.n]).T
    chance = stats.chi2.sf(
        ((n * (right - sure)) ** 2 / (n * sure * (1 - sure) + 1)).sum() / scores.design_effect, len(n)
    )
    error, mean = scores.calibration.expected_error or 0, np.average(sure, weights=n)
    if error < _WELL_CALIBRATED:
        return Finding(f"Its confidence matches its accuracy, with a calibration error of {100 * error:.1f} points.")
    if chance >= CHANCE:
        return Finding(f"Its calibration error, {100 * error:.1f} points, may be chance in so few rows.")
    gap = mean - scores.accuracy
    how = "poorly calibrated" if abs(gap) < error / 2 else "overconfident" if gap > 0 else "underconfident"
    return Finding(
        f"It is {how}: {mean:.0%} sure on average and {scores.accuracy:.0%} right, with a calibration error of "
        f"{100 * error:.1f} points."
    )
