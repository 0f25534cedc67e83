"""The functions `nli_dist.promote` and `nli_dist.rollback`."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from nli_dist.arguments.models import load_model
from nli_dist.arguments.scoring import read_as_in_training, warn_of_language, with_progress
from nli_dist.arguments.sets import Reading, Sets, named_sets, takes_sets
from nli_dist.arguments.suites import Suites, load_suites, sets_and_suites
from nli_dist.commands.promote.candidate import Candidate
from nli_dist.commands.promote.gate import Check, PairedScores, majority_check, minimum_check
from nli_dist.commands.promote.minimums import full_path, load_sliced
from nli_dist.commands.promote.suites import score_suite, suite_checks, unseen_suite
from nli_dist.data.rows import Rows
from nli_dist.data.suites import suite_fingerprint
from nli_dist.errors import InputError
from nli_dist.evaluation.score_paths import by_path, dummy_scores, dummy_suite_scores, score_at
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import SetScores, SuiteScores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.failures import serious_failures
from nli_dist.reports.notes import count_notes
from nli_dist.reports.page import Block, Page
from nli_dist.reports.results import Record, Result
from nli_dist.reports.suite_page import suite_blocks
from nli_dist.reports.suites import suite_notes
from nli_dist.reports.text import Table, column_titles
from nli_dist.tracking.registry import CHALLENGER, CHAMPION, RegisteredModel
from nli_dist.wording import argument

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class Promotion(Result):
    """The result of `promote`. A notebook displays its checks, and its DataFrame has a row for each."""

    name: str
    """The name of the registered model."""
    candidate: int
    """The version that was tested."""
    champion: int | None
    """The version that was the champion before the decision, if there was one."""
    decision: str
    """This is "promoted", "forced" or "refused". In a dry run, it is what the decision would have been."""
    dry_run: bool
    checks: list[Check]
    """The checks that were made. The candidate is promoted if all of them passed."""
    data: dict[str, str]
    """The fingerprint of each set by its name, and of each suite as `suites.NAME`."""
    suites: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The candidate's scores on each suite, as `evaluate` gives them, with their differences from the champion's."""

    @property
    def summary(self) -> str:
        """The decision in words."""
        before = "There was no champion." if self.champion is None else f"The champion was version {self.champion}."
        if self.decision == "refused" or self.dry_run:
            before = "No alias has changed."
        verb = "promoted by force" if self.decision == "forced" else self.decision
        return f"Version {self.candidate} of {self.name} {'would be' if self.dry_run else 'is'} {verb}. {before}"

    def _page(self) -> Page:
        rows = [[check.name, "passed" if check.passed else "FAILED", check.evidence] for check in self.checks]
        blocks: list[Block] = [Table(["check", "result", "evidence"], rows, 3)]
        for name, scores in self.suites.items():
            blocks += suite_blocks(name, {"the candidate": SuiteScores.model_validate(scores)})
        return Page(self.summary, blocks)

    def _records(self) -> Iterator[Record]:
        return map(asdict, self.checks)


@takes_sets
def promote(
    name: str,
    on: Sets | None = None,
    *,
    suites: Suites | None = None,
    version: int | None = None,
    margin: float = 0.02,
    minimums: Mapping[str, float] | None = None,
    also: Sets = (),
    slices: Sequence[str] = (),
    allow_worse_sets: bool = False,
    dry_run: bool = False,
    force: bool = False,
    reading: Reading = None,
    on_progress: OnProgress = ignore,
) -> Promotion:
    """Give a version of a registered model the alias `champion`, if it beats the current champion.

    A first champion must beat each set's commonest label instead. A set that the version was trained on is refused.

    Args:
        name: The name of a model in MLflow's registry.
        on: One labelled set, or several. The version must be better on each of them.
        suites: One suite or several, as in `evaluate`. No set of a suite may get significantly worse. If there is no
            `on`, each suite's mean must also be higher than the champion's.
        version: The version to test. By default, it is the one with the alias `challenger`.
        margin: How much plain accuracy, or how much of a suite's mean, the version may lose, as a fraction. 0.02 is 2
            points.
        minimums: The lowest accuracy allowed, for each `SET` or `SET.COLUMN.VALUE` of the sets in `on` and `also`.
            `SUITE` names a suite's mean, and `SUITE.SET` the balanced accuracy on one of its sets.
        also: More sets, to which only `minimums` apply.
        slices: Columns whose values are also scored separately.
        allow_worse_sets: Whether single sets of a suite may get significantly worse.
        dry_run: Whether to make the decision without changing the registry.
        force: Whether to promote the version even if a check fails. The registry records that it was forced.
        reading: How to read the sets. See below.
        on_progress: A function that is called with each `Progress` update.

    Returns:
        A `Promotion`, with the decision and each check. A refusal does not raise an error.

    Example:
        >>> result = nli_dist.promote("claims", "test.csv", also={"hans": "hans.tsv"}, minimums={"hans": 0.6})
        >>> result.decision, [check.name for check in result.checks if not check.passed]
    """
    minimums = minimums or {}
    fractions = {"The margin": margin} | {f"The minimum for {path}": minimum for path, minimum in minimums.items()}
    for what, value in fractions.items():
        if not 0 <= value <= 1:
            raise InputError(f"{what} is a fraction from 0 to 1, such as 0.02 for 2 points, not {value:g}.")
    extra = named_sets(also, reading)
    compared, folders = sets_and_suites(on, suites, reading, () if extra else slices)
    if duplicates := compared.keys() & extra.keys():
        raise InputError(f"Two sets are named '{duplicates.pop()}'. Name one yourself, as NAME=DATA.")
    minimum_at = [(full_path(path, compared | extra, folders), minimum) for path, minimum in minimums.items()]
    registered = RegisteredModel(name)
    version, current = _choose_version(registered, version), registered.alias(CHAMPION)

    on_progress(Progress("loading the models"))
    loaded = Candidate.load(registered, version)
    candidate = loaded.model
    champion = None if current in (None, version) else load_model(registered.uri(current or 0))
    checks = []
    if current == version:
        checks.append(Check("a new version", False, f"version {version} is the champion already", {}))
    if champion is not None and set(champion.labels) != set(candidate.labels):
        evidence = f"{', '.join(candidate.labels)} against {', '.join(champion.labels)}"
        checks.append(Check("the same labels", False, evidence, {}))
        champion = None
    paths, scores, of_suites = [path for path, _ in minimum_at], {}, {}
    # If the two were trained with label mappings that disagree, neither is used, so a mislabelled candidate cannot win.
    models = {"the candidate": candidate} | ({"the champion": champion} if champion else {})
    inputs = {key: read_as_in_training(each, *models.values()) for key, each in (compared | extra).items()}
    sets = {key: load_sliced(key, each, candidate.labels, slices, paths) for key, each in inputs.items()}
    all_suites = load_suites(folders, models, "data.labels when it is trained")
    shapes = by_path(
        {key: dummy_scores(candidate.labels, rows) for key, rows in sets.items()},
        {key: dummy_suite_scores(suite) for key, suite in all_suites.items()},
    )
    for path in paths:
        score_at(shapes, path)  # This refuses a wrong path before any scoring.
    unseen = {key: loaded.unseen(key, rows) for key, rows in sets.items()}
    usable = {key: rows for key, (rows, _) in unseen.items() if rows is not None}
    unseen_suites = {key: unseen_suite(loaded, key, suite) for key, suite in all_suites.items()}
    usable_suites = {key: suite for key, (suite, _) in unseen_suites.items() if suite is not None}
    if usable.keys() == sets.keys() and usable_suites.keys() == all_suites.keys():
        for set_name, rows in usable.items():
            baseline = champion if set_name in compared else None
            scores[set_name], comparison = _score(set_name, rows, candidate, baseline, on_progress)
            checks += comparison.checks(set_name, margin) if baseline else []
        for key, suite in usable_suites.items():
            of_suites[key] = score_suite(key, suite, candidate, champion, on_progress)
            checks += suite_checks(
                key, of_suites[key], margin, must_gain=not compared, allow_worse_sets=allow_worse_sets
            )
            for note in suite_notes(key, of_suites[key]):
                logger.warning("%s", note)
        checks += [minimum_check(by_path(scores, of_suites), path, minimum) for path, minimum in minimum_at]
        checks += [majority_check(key, scores[key]) for key in compared if champion is None]
    checks += [check for _, overlap_checks in (*unseen.values(), *unseen_suites.values()) for check in overlap_checks]

    decision = "promoted"
    if not all(check.passed for check in checks):
        decision = "forced" if force and current != version else "refused"
    fingerprints = {key: rows.fingerprint for key, rows in sets.items()}
    fingerprints |= {f"suites.{key}": suite_fingerprint(suite) for key, suite in all_suites.items()}
    suite_values = {key: each.model_dump() for key, each in of_suites.items()}
    result = Promotion(name, version, current, decision, dry_run, checks, fingerprints, suite_values)
    if not dry_run and current != version:
        _record(registered, result)
        if decision != "refused":
            registered.set_champion(version, replacing=current)
        registered.tag(version, {"promotion.decision": decision})
    return result


def rollback(name: str) -> tuple[int, int]:
    """Give the alias `champion` back to the version that had it before. Each further call goes back one more champion.

    Args:
        name: The name of a model in MLflow's registry.

    Returns:
        The champion's version before the call, and its version after the call.

    Example:
        >>> before, after = nli_dist.rollback("claims")
    """
    registered = RegisteredModel(name)
    before, after = registered.restore_previous_champion()
    record = json.dumps({"rolled_back_to": after})
    registered.tag(before, {"promotion.decision": "rolled back", f"promotion.{_now()}": record})
    return before, after


def _choose_version(registered: RegisteredModel, version: int | None) -> int:
    if version is None:
        version = registered.alias(CHALLENGER)
    if version is None:
        raise InputError(f"{registered.name} has no challenger. Name a version with {argument('--version')}.")
    if not registered.has(version):
        raise InputError(f"{registered.name} has no version {version}.")
    return version


def _score(
    name: str, rows: Rows, candidate: Classifier, champion: Classifier | None, on_progress: OnProgress
) -> tuple[SetScores, PairedScores]:
    warn_of_language(name, rows, {"": candidate})
    comparison = PairedScores()

    def against(other: Classifier, stream: Iterator[Scored]) -> Iterator[Scored]:
        for new, old in zip(stream, score_rows(other, rows), strict=True):
            comparison.add(old, new)
            yield new

    stream = with_progress(score_rows(candidate, rows), f"scoring {name}", rows, on_progress)
    scores = sum_scores(candidate, rows, stream if champion is None else against(champion, stream))
    for note in count_notes(name, scores):
        logger.warning("%s", note)
    for failure in serious_failures(scores, column_titles(rows.names)):
        logger.warning("The candidate, on %s: %s", name, failure.text)
    return scores, comparison


def _record(registered: RegisteredModel, result: Promotion) -> None:
    """Store the decision in the version's tags, under the current time. Each check gets a tag, since one holds 5,000
    characters."""
    key = f"promotion.{_now()}"
    summary = {"format_version": 1, "decision": result.decision, "champion": result.champion, "data": result.data}
    checks = {f"{key}.check{number}": json.dumps(asdict(check)) for number, check in enumerate(result.checks, 1)}
    registered.tag(result.candidate, {key: json.dumps(summary), **checks})


def _now() -> str:
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%S%fZ")
