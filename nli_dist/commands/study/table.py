"""The content of `study.json`: the scores that are its columns, and their means and differences over the seeds."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from nli_dist.commands.study.seeds import frontier_over_seeds, over_seeds
from nli_dist.config.recipes import is_within
from nli_dist.config.schema import VALIDATION
from nli_dist.errors import InputError
from nli_dist.evaluation.score_paths import by_path, dummy_scores, dummy_suite_scores, floors_at, score_at
from nli_dist.evaluation.scores import Evaluation
from nli_dist.run.plan import Plan
from nli_dist.run.studies import Study

logger = logging.getLogger("nli_dist")


def choose_columns(planned: Study, plans: Mapping[tuple[str, int], Plan]) -> list[str]:
    """Return the requested columns, and one for each other test set and test suite's mean.

    A column is left out if no variant has its set.
    """
    sets = list(dict.fromkeys(name for plan in plans.values() for name in plan.sets.tests))
    suites = {name: name for plan in plans.values() for name in plan.sets.suites}
    suite_at = by_path(dict.fromkeys([*sets, VALIDATION]), suites)
    kept = [c for c in planned.settings.columns if any(is_within(c, name) for name in suite_at)]
    if dropped := [column for column in planned.settings.columns if column not in kept]:
        logger.warning("These columns are left out, since data.test has no such set: %s.", ", ".join(dropped))
    for variant in planned.settings.variants:
        _check_columns(variant, plans[variant, planned.settings.seeds[0]], kept)
    unused = [name for name in sets if not any(is_within(c, name) for c in kept)]
    asked = {suite_at.get(column.removesuffix(".mean")) for column in kept}
    means = {name: f"suites.{name}.mean" for name in suites if name not in asked}
    validation = [VALIDATION, *([means.pop(VALIDATION)] if VALIDATION in means else [])]
    hard_by = {(plan.config.debias.expert, plan.fingerprints["train"]) for plan in plans.values()}
    if len(hard_by) > 1:
        logger.warning(
            "The variants differ in debias.expert or in their training data, so each has hard subsets of its own. "
            "Compare them on whole sets, or with `nli-dist compare`, which uses one hard subset."
        )
    return [*kept, *means.values(), *unused] or validation


def _check_columns(variant: str, plan: Plan, columns: list[str]) -> None:
    """Refuse a column that this variant's scores will not have, so that the mistake shows before any training."""
    stressed = plan.sets.tests if plan.config.data.stress_rows else {}
    of_sets = {
        name: dummy_scores(plan.sets.labels, rows, stress=name in stressed)
        for name, rows in {VALIDATION: plan.sets.validation, **plan.sets.tests}.items()
    }
    known = by_path(of_sets, {name: dummy_suite_scores(suite) for name, suite in plan.sets.suites.items()})
    for column in columns:
        if any(is_within(column, name) for name in known):
            try:
                score_at(known, column)
            except InputError as error:
                raise InputError(f"{error} (in the variant '{variant}')") from None


def make_table(planned: Study, plans: Mapping[tuple[str, int], Plan], columns: list[str]) -> dict[str, Any]:
    settings = planned.settings
    metrics = {key: plan.folder.metrics.read_stored(Evaluation) for key, plan in plans.items()}
    named = {key: by_path(run.sets, run.suites) for key, run in metrics.items()}

    def scores(variant: str, column: str) -> list[float] | None:
        runs = [named[variant, seed] for seed in settings.seeds]
        if not any(is_within(column, name) for name in runs[0]):
            return None
        values = [score for sets in runs if (score := score_at(sets, column)) is not None]
        return values if len(values) == len(runs) else None

    variants: dict[str, dict[str, Any]] = {
        name: {
            "debias": [asdict(metrics[name, seed].debias) for seed in settings.seeds],
            "scores": {
                column: over_seeds(
                    seed_scores, None if name == settings.reference else scores(settings.reference, column)
                )
                for column in columns
                if (seed_scores := scores(name, column))
            },
            "frontier": frontier_over_seeds([metrics[name, seed] for seed in settings.seeds]),
        }
        for name in settings.variants
    }
    floors = {  # The baseline comes last, so that its floors are kept if the variants give one name to different suites.
        column: found
        for name in (*settings.variants, settings.reference)
        for column in variants[name]["scores"]
        if (found := floors_at(named[name, settings.seeds[0]], column))
    }
    return {
        "format_version": 1,
        "baseline": settings.reference,
        "seeds": list(settings.seeds),
        "columns": columns,
        "variants": variants,
        **({"floors": floors} if floors else {}),
    }
