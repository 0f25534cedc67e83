"""`nli-dist promote` and `nli-dist rollback`."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

from nli_dist.arguments.models import load_model
from nli_dist.arguments.sets import (
    Reading,
    Sets,
    documents_reading,
    named_sets,
    warn_of_language,
    with_progress,
)
from nli_dist.commands.promote.candidate import Candidate
from nli_dist.commands.promote.gate import Check, Duel, floor_check, minimum_check
from nli_dist.commands.promote.minimums import full_path, load_sliced
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError
from nli_dist.evaluation.paths import example_scores, score_at
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import (
    SetScores,
)
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import score_rows, sum_scores
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.failures import basic_failures
from nli_dist.reports.text import column_titles, count_notes
from nli_dist.tracking.registry import CHALLENGER, CHAMPION, RegisteredModel

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class Promotion:
    name: str
    candidate: int
    champion: int | None
    """The champion before the decision."""
    decision: str
    """`promoted`, `forced` or `refused`. In a dry run, what it would have been."""
    dry_run: bool
    checks: list[Check]
    data: dict[str, str]
    """Each set's fingerprint."""


@documents_reading
def promote(
    name: str,
    on: Sets,
    *,
    version: int | None = None,
    margin: float = 0.02,
    minimums: Mapping[str, float] | None = None,
    also: Sets = (),
    slices: Sequence[str] = (),
    dry_run: bool = False,
    force: bool = False,
    reading: Reading = None,
    on_progress: OnProgress = ignore,
) -> Promotion:
    """Make a version (by default the `challenger`) the `champion`, if it beats the champion on every set in `on`.

    A first champion must beat each set's commonest label. A set that the candidate was trained on is refused.
    `minimums` maps sets and slices, of `on` or `also`, to the least accuracy that the candidate may have on them.
    A refusal is a result, not an error.
    """
    minimums = minimums or {}
    for what, value in {
        "The margin": margin,
        **{f"The minimum for {path}": least for path, least in minimums.items()},
    }.items():
        if not 0 <= value <= 1:
            raise InputError(f"{what} is a fraction from 0 to 1, such as 0.02 for 2 points, not {value:g}.")
    compared, extra = named_sets(on, reading), named_sets(also, reading, required=False)
    if twice := compared.keys() & extra.keys():
        raise InputError(f"Two sets are named '{twice.pop()}'. Name one yourself, as NAME=DATA.")
    least_at = [(full_path(path, compared | extra), least) for path, least in minimums.items()]
    registered = RegisteredModel(name)
    version, reigning = _candidate(registered, version), registered.alias(CHAMPION)

    on_progress(Progress("loading the models"))
    contender = Candidate.load(registered, version)
    candidate = contender.model
    champion = None if reigning in (None, version) else load_model(registered.uri(reigning or 0))
    checks = []
    if reigning == version:
        checks.append(Check("a new version", False, f"version {version} is the champion already", {}))
    if champion is not None and set(champion.labels) != set(candidate.labels):
        checks.append(
            Check("the same labels", False, f"{', '.join(candidate.labels)} against {', '.join(champion.labels)}", {})
        )
        champion = None
    paths, scores = [path for path, _ in least_at], {}
    sets = {key: load_sliced(key, each, candidate.labels, slices, paths) for key, each in (compared | extra).items()}
    shapes = {key: example_scores(candidate.labels, rows) for key, rows in sets.items()}
    for path in paths:
        score_at(shapes, path)  # a wrong one is refused before any scoring
    unseen = {key: contender.unseen(key, rows) for key, rows in sets.items()}
    usable = {key: rows for key, (rows, _) in unseen.items() if rows is not None}
    if usable.keys() == sets.keys():
        for set_name, rows in usable.items():
            rival = champion if set_name in compared else None
            scores[set_name], duel = _score(set_name, rows, candidate, rival, on_progress)
            checks += duel.checks(set_name, margin) if rival else []
        checks += [minimum_check(scores, path, least) for path, least in least_at]
        checks += [floor_check(key, scores[key]) for key in compared if champion is None]
    checks += [check for _, own in unseen.values() for check in own]

    decision = (
        "promoted"
        if all(check.passed for check in checks)
        else "forced"
        if force and reigning != version
        else "refused"
    )
    result = Promotion(
        name, version, reigning, decision, dry_run, checks, {key: rows.fingerprint for key, rows in sets.items()}
    )
    if not dry_run and reigning != version:
        _record(registered, result)
        if decision != "refused":
            registered.crown(version, replacing=reigning)
        registered.tag(version, {"promotion.decision": decision})
    return result


def rollback(name: str) -> tuple[int, int]:
    """Give `champion` back to the version that had it before. Returns the versions before and after."""
    registered = RegisteredModel(name)
    before, after = registered.step_back()
    registered.tag(
        before, {"promotion.decision": "rolled back", f"promotion.{_now()}": json.dumps({"rolled_back_to": after})}
    )
    return before, after


def _candidate(registered: RegisteredModel, version: int | None) -> int:
    if version is None:
        version = registered.alias(CHALLENGER)
    if version is None:
        raise InputError(f"{registered.name} has no challenger. Name a version with --version.")
    if not registered.has(version):
        raise InputError(f"{registered.name} has no version {version}.")
    return version


def _score(
    name: str, rows: Rows, candidate: Classifier, champion: Classifier | None, on_progress: OnProgress
) -> tuple[SetScores, Duel]:
    warn_of_language(name, rows, {"": candidate})
    duel = Duel()

    def against(rival: Classifier, stream: Iterator[Scored]) -> Iterator[Scored]:
        for new, old in zip(stream, score_rows(rival, rows), strict=True):
            duel.add(old, new)
            yield new

    stream = with_progress(score_rows(candidate, rows), f"scoring {name}", rows, on_progress)
    scores = sum_scores(candidate, rows, stream if champion is None else against(champion, stream))
    for note in count_notes(name, scores):
        logger.warning("%s", note)
    for failure in basic_failures(scores, column_titles(rows.names)):
        logger.warning("The candidate, on %s: %s", name, failure.text)
    return scores, duel


def _record(registered: RegisteredModel, result: Promotion) -> None:
    """Every decision stays on the version, under its time. A tag holds 5,000 characters, so each check has its own."""
    key = f"promotion.{_now()}"
    summary = {"format_version": 1, "decision": result.decision, "champion": result.champion, "data": result.data}
    checks = {f"{key}.check{number}": json.dumps(asdict(check)) for number, check in enumerate(result.checks, 1)}
    registered.tag(result.candidate, {key: json.dumps(summary), **checks})


def _now() -> str:
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%S%fZ")
