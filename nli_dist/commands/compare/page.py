"""The findings, tables and page of a comparison."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from nli_dist.evaluation.scores import ComparedScores, ComparedSuite, Comparison
from nli_dist.evaluation.significance import SIGNIFICANCE_LEVEL, SINGLE_TEST_LEVEL
from nli_dist.plurals import counted
from nli_dist.reports.evaluation import error_blocks
from nli_dist.reports.figures import new_figure
from nli_dist.reports.frontier import FRONTIER_NOTE, draw_frontier, has_frontier
from nli_dist.reports.notes import model_notes, score_notes
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.suite_page import suite_blocks
from nli_dist.reports.suites import suite_finding, suite_notes, suite_table
from nli_dist.reports.tables import with_extra_scores
from nli_dist.reports.text import Table, column_titles, debias_text, difference_text, interval_text, p_text, percent


def difference_findings(scores: Mapping[str, ComparedScores]) -> Iterator[str]:
    """Yield a finding for each model but the first, about all rows and about the hard subset."""
    first, *others = scores
    for model in others:
        ours, theirs = scores[model], scores[first]
        parts = {
            "all": ("on all rows", ours.accuracy, theirs.accuracy),
            "hard": ("on the hard subset", ours.hard_accuracy, theirs.hard_accuracy),
        }
        yield " ".join(
            _sentence(model, first, each.accuracy, each.p_value, *parts[part]) for part, each in ours.difference.items()
        )


def suite_findings(suites: Mapping[str, ComparedSuite]) -> Iterator[str]:
    """Yield how each model differs from the first on a suite's mean and on its sets, and then how each model stands."""
    for name, suite in suites.items():
        first = next(iter(suite.models))
        for model, scores in suite.models.items():
            if change := scores.difference:
                means = f"on the mean of the suite {name}", scores.mean, suite.mean[first]
                sentence = _sentence(str(model), str(first), change.balanced_accuracy, change.p_value, *means)
                ways = {"better": scores.significant_changes(1), "worse": scores.significant_changes(-1)}
                sets = " and ".join(f"{way} on {', '.join(names)}" for way, names in ways.items() if names)
                outcome = f"{model} is significantly {sets}" if sets else "no single set differs significantly"
                yield f"{sentence} Allowing for the number of sets, {outcome}."
        yield from (suite_finding(name, scores, str(model)) for model, scores in suite.models.items())


def _sentence(
    model: str, first: str, gain: float, p_value: float, where: str, score: float | None, other: float | None
) -> str:
    """Describe one difference. It says "probably" if it is significant at 5%, but not at the stricter level of other
    findings."""
    evidence = f"{score:.1%} against {other:.1%} ({p_text(p_value)})"
    if p_value >= SINGLE_TEST_LEVEL:
        return f"{model} and {first} do not differ significantly {where}: {evidence}."
    hedge, way = "probably " if p_value >= SIGNIFICANCE_LEVEL else "", "better" if gain > 0 else "worse"
    return f"{model} is {hedge}{100 * abs(gain):.1f} points {way} than {first} {where}: {evidence}."


def tables_and_notes(result: dict[str, Any]) -> tuple[list[Table], list[str]]:
    """Return what the terminal shows of the result of `compare`."""
    comparison = Comparison.model_validate(result)
    slices = (table for name, models in comparison.sets.items() for table in _slice_tables(name, models))
    tables, notes = [_scores_table(comparison), *slices] if comparison.sets else [], _notes(comparison)
    for name, suite in comparison.suites.items():
        tables.append(suite_table(name, suite.models))
        notes += _suite_notes(name, suite)
    return tables, notes


def _scores_table(comparison: Comparison) -> Table:
    rows, row_scores = [], []
    for name, models in comparison.sets.items():
        for model, scores in models.items():
            texts = {part: difference_text(each.accuracy, each.interval) for part, each in scores.difference.items()}
            hard = percent(scores.hard_accuracy), texts.get("hard", "")
            rows.append([str(name), str(model), percent(scores.accuracy), texts.get("all", ""), *hard])
            row_scores.append(scores)
    header = ["set", "model", "accuracy %", "difference", "hard %", "difference"]
    return with_extra_scores(Table(header, rows, 2), row_scores)


def _slice_tables(set_name: Hashable, models: Mapping[Any, ComparedScores]) -> Iterator[Table]:
    """Yield a table for each slice column of a set, with every model's accuracy and interval."""
    for column, values in next(iter(models.values())).slices.items():
        rows = []
        for value, first in values.items():
            parts = (scores.slices[column][value] for scores in models.values())
            rows.append(
                [value, f"{first.n:,}", *(f"{percent(p.accuracy)} ({interval_text(p.interval)})" for p in parts)]
            )
        yield Table([f"{set_name}: {column}", "rows", *(f"{model} %" for model in models)], rows)


def _notes(comparison: Comparison) -> list[str]:
    notes = [note for name, model in comparison.models.items() for note in model_notes(name, model)]
    for name, models in comparison.sets.items():
        notes += [note for model, scores in models.items() for note in score_notes(f"{name}, for {model}", scores)]
    return notes


def _suite_notes(name: str, suite: ComparedSuite) -> list[str]:
    """Return a suite's notes. They name a model only if they are not the same for all the models."""
    first, *others = (suite_notes(name, scores) for scores in suite.models.values())
    if all(notes == first for notes in others):
        return first
    return [note for model, scores in suite.models.items() for note in suite_notes(f"{name}, for {model}", scores)]


def comparison_page(result: Comparison) -> Page:
    first, *others = result.models
    models = [[str(name), model.method, debias_text(model.debias)] for name, model in result.models.items()]
    blocks: list[Block] = [
        *result.findings,
        Heading("Scores", unfolded=True),
        Table(["model", "method", "debiasing"], models, 3),
        f"Differences are from {first}, in points, with paired 95% intervals that allow for groups of rows. "
        "They do not cover the spread between training seeds, which `nli-dist study` measures.",
    ]
    if result.sets:
        blocks += ["All models are judged on one hard subset.", _scores_table(result)]
    blocks += _notes(result)
    for suite_name, suite in result.suites.items():
        blocks += [*suite_blocks(suite_name, suite.models), *_suite_notes(suite_name, suite)]
    for name, scores in result.sets.items():
        blocks += [Heading(str(name), unfolded=True), *_slice_tables(name, scores)]
        titles = column_titles(result.columns.get(name, {}))
        if has_frontier(scores[first]):
            with new_figure(10, 5) as figure:
                draw_frontier(figure, {key: (each, result.models[key].debias) for key, each in scores.items()})
                note = FRONTIER_NOTE + (" Each panel shows the other models in grey." if len(figure.axes) > 1 else "")
                blocks += [note, Plot.of(figure, f"Ordinary against hard accuracy on {name}")]
        for model in others:
            difference = scores[model].difference["all"]
            blocks += [Heading(f"{model} fixes {counted(difference.fixed, 'row')} and breaks {difference.broken:,}", 3)]
            if rows := [list(map(str, dict(row).values())) for kind in scores[model].examples.values() for row in kind]:
                header = [titles["id"], "example", *list(titles.values())[1:], str(first), str(model)]
                blocks.append(Table(header, rows, len(header)))
        for model, examples in result.errors.get(name, {}).items():
            blocks += error_blocks({f"{model}: {title}": rows for title, rows in examples.items()}, titles)
    return Page(f"Comparison with {first}", blocks)
