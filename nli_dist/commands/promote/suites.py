"""The checks that a candidate must pass on a suite."""

from collections.abc import Iterator

from nli_dist.arguments.scoring import with_progress
from nli_dist.commands.promote.candidate import Candidate
from nli_dist.commands.promote.gate import Check
from nli_dist.data.suites import Suite, absent_class
from nli_dist.evaluation.scores import SuiteScores
from nli_dist.evaluation.suites import SuiteAnswers, suite_scores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.suites import gather_answers, score_two_way
from nli_dist.plurals import counted
from nli_dist.progress import OnProgress
from nli_dist.reports.text import difference_text, p_text

_MAX_NAMED_SETS = 8
"""A check is stored in one of MLflow's tags, which has no room for the figures of many sets."""


def unseen_suite(candidate: Candidate, name: str, suite: Suite) -> tuple[Suite | None, list[Check]]:
    """Do what `Candidate.unseen` does, for each set. The suite is None if one of its sets cannot be used."""
    usable, checks = {}, []
    for set_name, all_rows in suite.items():
        rows, overlap_checks = candidate.unseen(f"{name}/{set_name}", all_rows)
        checks += overlap_checks
        if rows is not None and (absent := absent_class(rows)):
            evidence = f"it was trained on every row that is {absent}, so this set cannot judge it"
            checks.append(Check(f"{name}/{set_name}: has new rows of both classes", False, evidence, {}))
        elif rows is not None:
            usable[set_name] = rows
    return usable if usable.keys() == suite.keys() else None, checks


def score_suite(
    name: str, suite: Suite, candidate: Classifier, champion: Classifier | None, on_progress: OnProgress
) -> SuiteScores:
    """Return the candidate's scores, with their differences from the champion's if there is one."""

    def answers(model: Classifier, role: str) -> SuiteAnswers:
        return {
            key: gather_answers(
                with_progress(score_two_way(model, rows), f"scoring the {role} on {name}/{key}", rows, on_progress)
            )
            for key, rows in suite.items()
        }

    return suite_scores(suite, answers(candidate, "candidate"), answers(champion, "champion") if champion else None)


def suite_checks(
    name: str, scores: SuiteScores, margin: float, *, must_gain: bool, allow_worse_sets: bool
) -> Iterator[Check]:
    """Yield a suite's checks. `must_gain` is set if there is no ordinary set on which the candidate must be better."""
    mean, (low, high), change = scores.mean, scores.interval, scores.difference
    sets = counted(len(scores.sets), "set")
    if change is None:
        floor = scores.floors.commonest
        evidence = f"{mean:.2%} (95% interval {low:.2%} to {high:.2%}) against {floor:.2%}, as the mean of {sets}"
        values = {"mean": mean, "interval": scores.interval, "commonest": floor}
        yield Check(f"suite {name}: beats the commonest label", low > floor, evidence, values)
        return
    gain, (low, high) = change.balanced_accuracy, change.interval
    against = f"{mean:.2%} against {mean - gain:.2%}"
    if must_gain:
        values = {"candidate": mean, "champion": mean - gain}
        # Gains and losses that cancel exactly may leave a rounding error.
        yield Check(f"suite {name}: better mean", gain > 1e-12, f"{against}, as the mean of {sets}", values)
    yield Check(
        f"suite {name}: mean within {100 * margin:g} points",
        low >= -margin,
        f"{against}; the difference's 95% interval is {100 * low:+.2f} to {100 * high:+.2f}",
        {"difference": gain, "interval": change.interval, "margin": margin},
    )
    if not allow_worse_sets:
        yield _no_worse_set(name, scores)


def _no_worse_set(name: str, scores: SuiteScores) -> Check:
    worse = scores.significant_changes(-1)
    named = dict(list(worse.items())[:_MAX_NAMED_SETS])
    each = "; ".join(
        f"{key} {difference_text(change.balanced_accuracy, change.interval)}, {p_text(change.p_value)}"
        for key, change in named.items()
    )
    count = f"{len(worse) or 'none'} of {counted(len(scores.sets), 'set')}"
    return Check(
        f"suite {name}: no set is significantly worse",
        not worse,
        f"it is worse on {count}, allowing for their number" + (f": {each}" if worse else ""),
        {"sets": len(scores.sets), "worse": {key: change.model_dump() for key, change in named.items()}},
    )
