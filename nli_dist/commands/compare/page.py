"""A comparison in plain sentences, and its page."""

from collections.abc import Iterator, Mapping

from nli_dist.evaluation.scores import ComparedScores, Comparison, Difference
from nli_dist.evaluation.significance import CHANCE, USUAL_LEVEL
from nli_dist.plurals import counted
from nli_dist.reports.evaluation import error_blocks
from nli_dist.reports.figures import new_figure
from nli_dist.reports.frontier import FRONTIER_NOTE, draw_frontier, has_frontier
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import (
    Grid,
    column_titles,
    compared_slice_grids,
    comparison_grid,
    comparison_notes,
    debias_text,
    p_text,
)


def differences(scores: Mapping[str, ComparedScores]) -> Iterator[str]:
    """For each model but the first, a sentence on all rows and one on the hard subset."""
    first, *others = scores
    for model in others:
        ours, theirs = scores[model], scores[first]
        parts = {
            "all": ("on all rows", ours.accuracy, theirs.accuracy),
            "hard": ("on the hard subset", ours.hard_accuracy, theirs.hard_accuracy),
        }
        yield " ".join(_sentence(model, first, own, *parts[part]) for part, own in ours.difference.items())


def _sentence(model: str, first: str, own: Difference, where: str, score: float | None, other: float | None) -> str:
    """A difference that is significant at 5%, but not at the level of the other findings, is called probable."""
    evidence = f"{score:.1%} against {other:.1%} ({p_text(own.p_value)})"
    if own.p_value >= USUAL_LEVEL:
        return f"{model} and {first} do not differ significantly {where}: {evidence}."
    hedge, way = "probably " if own.p_value >= CHANCE else "", "better" if own.accuracy > 0 else "worse"
    return f"{model} is {hedge}{100 * abs(own.accuracy):.1f} points {way} than {first} {where}: {evidence}."


def comparison_page(result: Comparison) -> Page:
    first, *others = result.models
    models = [[str(name), own.method, debias_text(own.debias)] for name, own in result.models.items()]
    blocks: list[Block] = [
        *result.findings,
        Heading("Scores"),
        Grid(["model", "method", "debiasing"], models, 3),
        f"Differences are from {first}, in points, with 95% intervals from a paired bootstrap over groups of rows. "
        "They do not cover the spread between training seeds, which `nli-dist study` measures. "
        "All models are judged on one hard subset.",
        comparison_grid(result),
        *comparison_notes(result),
    ]
    for name, scores in result.sets.items():
        blocks += [Heading(str(name)), *compared_slice_grids(name, scores)]
        titles = column_titles(result.columns.get(name, {}))
        if has_frontier(scores[first]):
            with new_figure(9, 4.4) as figure:
                draw_frontier(figure, scores)
                blocks += [FRONTIER_NOTE, Plot.of(figure, f"Ordinary against hard accuracy on {name}")]
        for model in others:
            difference = scores[model].difference["all"]
            blocks.append(
                Heading(f"{model} fixes {counted(difference.fixed, 'row')} and breaks {difference.broken:,}", 3)
            )
            if rows := [list(map(str, dict(row).values())) for kind in scores[model].examples.values() for row in kind]:
                blocks.append(
                    Grid([titles["id"], "example", *list(titles.values())[1:], str(first), str(model)], rows, 7)
                )
        for model, examples in result.errors.get(name, {}).items():
            blocks += error_blocks({f"{model}: {title}": rows for title, rows in examples.items()}, titles)
    return Page(f"Comparison with {first}", blocks)
