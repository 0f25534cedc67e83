"""The page that compares models."""

from nli_dist.evaluation.scores import Comparison
from nli_dist.reports.figures import new_figure
from nli_dist.reports.frontier import FRONTIER_NOTE, draw_frontier, has_frontier
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Grid, comparison_grid, comparison_notes, debias_text


def comparison_page(result: Comparison) -> Page:
    first, *others = result.models
    models = [[str(name), own.method, debias_text(own.debias)] for name, own in result.models.items()]
    blocks: list[Block] = [
        Grid(["model", "method", "debiasing"], models, 3),
        f"Differences are from {first}, in points, with 95% intervals from a paired bootstrap over rows. They do not cover the "
        "spread between training seeds, which `nli-dist study` measures. All models are judged on one hard subset.",
        comparison_grid(result),
        *comparison_notes(result),
    ]
    for name, scores in result.sets.items():
        blocks.append(Heading(str(name)))
        if has_frontier(scores[first]):
            with new_figure(9, 4.4) as figure:
                draw_frontier(figure, scores)
                blocks += [FRONTIER_NOTE, Plot.of(figure, f"Ordinary against hard accuracy on {name}")]
        for model in others:
            difference = scores[model].difference["all"]
            blocks.append(Heading(f"{model} fixes {difference.fixed:,} rows and breaks {difference.broken:,}", 3))
            if rows := [list(dict(row).values()) for kind in scores[model].examples.values() for row in kind]:
                blocks.append(Grid(["example", "premise", "hypothesis", "gold", str(first), str(model)], rows, 6))
    return Page(f"Comparison with {first}", blocks)
