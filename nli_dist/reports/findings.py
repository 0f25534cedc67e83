"""The findings about a model on a set, as sentences. An effect is reported only if it is significant and large enough."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import stats

from nli_dist.evaluation.examples import HARD, SUREST, Examples
from nli_dist.evaluation.scores import Accuracy, ArtifactScores, Conclusions, Contrast, SetScores
from nli_dist.evaluation.significance import SIGNIFICANCE_LEVEL, binomial_p_value, fisher_p_value
from nli_dist.plurals import counted
from nli_dist.reports.failures import Finding, serious_failures
from nli_dist.reports.text import column_titles
from nli_dist.text.artifacts import DESCRIPTIONS
from nli_dist.wording import argument

_MIN_EFFECT = 0.05
_WELL_CALIBRATED = 0.02
_MIN_CONTROL_ROWS = 20
_STRESS = {
    "word_overlap": "a tautology is added to the {hypothesis}",
    "negation": "a tautology with a negation is added to the {hypothesis}",
    "length_mismatch": "the {premise} is padded with tautologies",
    "spelling": "two letters of the {hypothesis} change places",
}


def model_findings(scores: SetScores, names: Mapping[str, str], examples: Examples | None = None) -> Conclusions:
    """Return the findings, and examples of the errors behind them. `names` has the set's names for its columns."""
    titles, examples = column_titles(names), examples or Examples()
    one_text = [*_follows_expert(scores, titles)] or [*_premise_hidden(scores, titles)]
    shortcuts = [*_artifacts(scores, titles), *one_text, *_word_order(scores)]
    findings = [*serious_failures(scores, titles), *(shortcuts or [_no_shortcut(scores, titles)])]
    findings += [*_favoured_label(scores), *_stress(scores, titles), *_worst_slice(scores)]
    if scores.unreadable < scores.n:
        findings.append(_calibration(scores))
    sentences, shown = [], {}
    for text, kind, title in findings:
        if rows := kind and examples[kind]:
            shown[title] = rows
            text += f" Examples of such errors: {titles['id']} {', '.join(str(row.id)[:40] for row in rows)}."
        sentences.append(text)
    if examples[SUREST]:
        shown["The most confident errors"] = examples[SUREST]
    return Conclusions(findings=sentences, examples=shown)


def _no_shortcut(scores: SetScores, titles: Mapping[str, str]) -> Finding:
    if scores.artifacts["length"].pull is None:
        return Finding("These stored scores lack the control rows that reveal a shortcut. Run `nli-dist evaluate`.")
    text = f"No shortcut stands out from chance in {counted(scores.n, 'row')}."
    if scores.hard is None:
        text += (
            f" The {titles['hypothesis']}'s give-away words are checked in full only with {argument('--expert-data')}."
        )
    return Finding(text)


def _significant_excess(contrast: Contrast | None) -> float:
    """Return how far a rate is above the rate in its control rows, or 0 if that is small or not significant."""
    if contrast is None or contrast.chance >= SIGNIFICANCE_LEVEL or contrast.rate is None or contrast.control is None:
        return 0.0
    return excess if (excess := contrast.rate - contrast.control) >= _MIN_EFFECT else 0.0


def _correct_rows(part: Accuracy) -> int:
    return round((part.accuracy or 0) * part.n)


def _p_value_of_worse(part: Accuracy, right: int, rows: int, scores: SetScores) -> float:
    """Test whether `part` is less accurate than another group, in which `right` of `rows` answers are correct."""
    return fisher_p_value([part.n - _correct_rows(part)], [part.n], [rows - right], [rows], scores.design_effect)


def _artifacts(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    checked = {name: artifact for name, artifact in scores.artifacts.items() if scores.english or name != "negation"}
    # Every row with the subset artifact has high overlap, so the two are one finding.
    only_subset = _significant_excess(checked["subset"].pull) and not _significant_excess(checked["overlap"].pull)
    checked.pop("overlap" if only_subset else "subset")
    for name, artifact in sorted(checked.items(), key=lambda item: -_significant_excess(item[1].pull)):
        description, label, pull = DESCRIPTIONS[name].format(**titles), artifact.aligned_label, artifact.pull
        if pull and _significant_excess(pull):
            text = (
                f"It leans on {description}: it answers {label} for {pull.rate:.0%} of such rows that have another label, "
                f"against {pull.control:.0%} of other rows with the same labels."
            )
            if artifact.aligned.n:
                text += f" It scores {artifact.aligned.accuracy:.0%} where that shortcut is right, "
                text += f"and {artifact.conflicting.accuracy:.0%} where it is wrong."
        elif _decides_nearly_all_rows(artifact, scores):
            text = (
                f"On rows with {description}, it scores {artifact.aligned.accuracy:.0%} where the label is {label}, and "
                f"{artifact.conflicting.accuracy:.0%} where it is not. Almost all rows have this artifact, so the model "
                f"may lean on it or may only favour {label}."
            )
        else:
            continue
        yield Finding(text, ("artifact", name, label), f"Rows with {description}, wrongly answered {label}")


def _decides_nearly_all_rows(artifact: ArtifactScores, scores: SetScores) -> bool:
    """Return whether nearly all rows have the artifact, as in a challenge set, and the model fails where it misleads."""
    if artifact.pull is None or artifact.pull.control_n >= _MIN_CONTROL_ROWS or artifact.n < 0.9 * scores.n:
        return False
    aligned, conflicting = artifact.aligned, artifact.conflicting
    large = (aligned.accuracy or 0) - (conflicting.accuracy or 0) >= 4 * _MIN_EFFECT
    return large and _p_value_of_worse(conflicting, _correct_rows(aligned), aligned.n, scores) < SIGNIFICANCE_LEVEL


def _follows_expert(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    if (errors := scores.hard_errors) and _significant_excess(errors):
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
        p_value = binomial_p_value(_correct_rows(probe), probe.n, commonest, scores.design_effect)
        if (probe.accuracy or 0) - commonest >= _MIN_EFFECT and p_value < SIGNIFICANCE_LEVEL:
            yield Finding(
                f"It has learned to answer from the {titles['hypothesis']} alone: with the {titles['premise']} hidden it "
                f"scores {probe.accuracy:.0%}, against {commonest:.0%} for the commonest label."
            )


def _word_order(scores: SetScores) -> Iterator[Finding]:
    if (probe := (scores.stress or {}).get("word_order_not_entailed")) and "entailment" in scores.labels:
        entailment = list(scores.labels).index("entailment")
        others, fooled = np.delete(scores.confusion, entailment, 0), probe.n - _correct_rows(probe)
        usual = int(others[:, entailment].sum()), int(others.sum())
        p_value = fisher_p_value([fooled], [probe.n], [usual[0]], [usual[1]], scores.design_effect)
        if fooled > probe.n / 2 and p_value < SIGNIFICANCE_LEVEL:
            yield Finding(
                f"It ignores word order: it answers entailment for {fooled / probe.n:.0%} of the pairs made from this "
                "set's words in which the roles are changed. data.augment.word_order trains against that."
            )


def _favoured_label(scores: SetScores) -> Iterator[Finding]:
    confusion = np.array(scores.confusion)
    gold, answered = confusion.sum(1), confusion.sum(0)
    label = int((answered - gold).argmax())
    gained, lost = answered[label] - confusion[label, label], gold[label] - confusion[label, label]
    p_value = binomial_p_value(gained, gained + lost, 0.5, scores.design_effect)
    if gained - lost >= _MIN_EFFECT * scores.n and p_value < SIGNIFICANCE_LEVEL / len(gold):
        yield Finding(
            f"It favours the label {list(scores.labels)[label]}, which it gives to {answered[label] / scores.n:.0%} of the "
            f"rows, though {gold[label] / scores.n:.0%} have it."
        )


def _stress(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Finding]:
    if stress := scores.stress:
        name = min(_STRESS if scores.english else ["spelling"], key=lambda name: _correct_rows(stress[name]))
        before, after, level = stress["unchanged"], stress[name], SIGNIFICANCE_LEVEL / len(_STRESS)
        fall = (_correct_rows(before) - _correct_rows(after)) / before.n
        if fall >= _MIN_EFFECT and _p_value_of_worse(after, _correct_rows(before), before.n, scores) < level:
            change = _STRESS[name].format(**titles)
            yield Finding(f"Its accuracy falls from {before.accuracy:.0%} to {after.accuracy:.0%} when {change}.")


def _worst_slice(scores: SetScores) -> Iterator[Finding]:
    slices = [(column, value, part) for column, values in scores.slices.items() for value, part in values.items()]
    for column, value, part in sorted(slices, key=lambda each: each[2].accuracy or 0):
        right, rows = round(scores.accuracy * scores.n) - _correct_rows(part), scores.n - part.n
        # Scores that an earlier release stored have no p-value.
        p_value = _p_value_of_worse(part, right, rows, scores) if part.chance is None else part.chance
        if p_value < SIGNIFICANCE_LEVEL / len(slices):
            yield Finding(
                f"Its worst slice is {column} '{value}': {part.accuracy:.1%} on {counted(part.n, 'row')}, against "
                f"{right / rows:.1%} on the rest.",
                ("slice", column, value),
                f"Errors where {column} is '{value}'",
            )
            return
    if slices:
        yield Finding("No slice is significantly worse than the rest.")


def _calibration(scores: SetScores) -> Finding:
    """Describe the model's calibration, using the Hosmer–Lemeshow test over the confidence bins."""
    bins = [(each.n, each.confidence, each.accuracy) for each in scores.calibration.bins if each.n]
    n, confidence, accuracy = np.array(bins).T
    variance = n * confidence * (1 - confidence) + 1  # Adding 1 keeps a bin with few rows from deciding the test.
    p_value = stats.chi2.sf(((n * (accuracy - confidence)) ** 2 / variance).sum() / scores.design_effect, len(n))
    error, mean = scores.calibration.expected_error or 0, np.average(confidence, weights=n)
    if error < _WELL_CALIBRATED:
        return Finding(f"Its confidence matches its accuracy, with a calibration error of {100 * error:.1f} points.")
    if p_value >= SIGNIFICANCE_LEVEL:
        return Finding(f"Its calibration error, {100 * error:.1f} points, may be chance in so few rows.")
    gap = mean - scores.accuracy
    verdict = "poorly calibrated" if abs(gap) < error / 2 else "overconfident" if gap > 0 else "underconfident"
    return Finding(
        f"It is {verdict}: its mean confidence is {mean:.0%} and its accuracy {scores.accuracy:.0%}, with a calibration "
        f"error of {100 * error:.1f} points."
    )
