"""The page of one model's scores."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from nli_dist.evaluation.scores import Accuracy, ArtifactScores, ErrorRow, Evaluation, SetScores
from nli_dist.plurals import counted
from nli_dist.reports.confidence import confidence_blocks
from nli_dist.reports.figures import new_figure
from nli_dist.reports.findings import conclude
from nli_dist.reports.frontier import FRONTIER_NOTE, draw_frontier, has_frontier
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import (
    Grid,
    column_titles,
    debias_text,
    named_findings,
    percent,
    points,
    set_notes,
    sets_grid,
    slice_grid,
)
from nli_dist.text.stress import CHANGES

_MOST_LABELS_DRAWN = 12


def evaluation_page(title: str, result: Evaluation, notes: Sequence[str] = ()) -> Page:
    findings = result.findings or named_findings(
        {name: conclude(scores, result.columns.get(name, {})).findings for name, scores in result.sets.items()}
    )
    blocks: list[Block] = [
        *findings,
        Heading("Scores"),
        f"Method: {result.method}. Debiasing: {debias_text(result.debias)}. Temperature: {result.temperature:g}.",
        sets_grid(result),
    ]
    blocks += [*set_notes(result), *notes]
    for name, scores in result.sets.items():
        titles = column_titles(result.columns.get(name, {}))
        blocks += [Heading(str(name)), *_errors(scores, titles), *error_blocks(result.examples.get(name, {}), titles)]
        blocks += [*_shortcuts(scores, titles), *_slices(scores, titles), *confidence_blocks(scores)]
    for kind, own in result.added.items():
        rows = [[str(row.source_id), row.premise, row.hypothesis, row.label] for row in own.samples]
        blocks += [
            Heading(f"Training rows: {kind}"),
            f"{own.n:,} in each epoch, such as these.",
            Grid(["from the row", "premise", "hypothesis", "label"], rows, 4),
        ]
    return Page(f"Evaluation of {title}", blocks)


def error_blocks(examples: Mapping[str, list[ErrorRow]], titles: Mapping[str, str]) -> Iterator[Block]:
    for title, errors in examples.items():
        rows = [[str(e.id), e.premise, e.hypothesis, e.gold, e.label, percent(e.confidence)] for e in errors]
        yield from (Heading(title, 3), Grid([*titles.values(), "predicted", "confidence %"], rows, 5))


def _cell(part: Accuracy | None) -> str:
    return "–" if part is None else f"{percent(part.accuracy)} ({part.n:,})"


def _errors(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Block]:
    labels = scores.labels
    rows = [[name, f"{own.n:,}", *map(percent, (own.precision, own.recall, own.f1))] for name, own in labels.items()]
    yield Grid([titles["label"], "rows", "precision %", "recall %", "F1 %"], rows)
    with new_figure(8, 3.2) as figure:
        every, overlapping = figure.subplots(1, 2)
        _confusion(every, scores.confusion, list(labels), "all rows")
        _confusion(overlapping, scores.high_overlap_confusion, list(labels), "rows with high overlap")
        yield Plot.of(figure, "Confusion matrices")
    if scores.errors:
        rows = [[e.gold, e.predicted, f"{e.n:,}", percent(e.share)] for e in scores.errors[:12]]
        yield Grid(["gold", "predicted", "errors", "% of errors"], rows, 2)


def _artifact_cells(own: ArtifactScores) -> list[str]:
    return [_cell(part) for part in (own, own.aligned, own.aligned_control, own.conflicting, own.conflicting_control)]


def _shortcuts(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Block]:
    yield Heading("Artifacts", 3)
    rest = scores.no_artifact
    yield (
        "Aligned rows have the label that the artifact usually has. Each control has rows of the same labels without the "
        "artifact. A model that leans on it beats the control on aligned rows, and trails it on conflicting ones. "
        + (f"On rows with no artifact, it scores {_cell(rest)}." if rest.n else "Every row has an artifact.")
    )
    rows = [[name, own.aligned_label, *_artifact_cells(own)] for name, own in scores.artifacts.items() if own.n]
    yield Grid(["artifact", "usual label", "all % (rows)", "aligned", "control", "conflicting", "control"], rows, 2)
    if has_frontier(scores):
        yield from (Heading("Debiasing", 3), FRONTIER_NOTE)
        with new_figure(7, 3.4) as figure:
            draw_frontier(figure, {"": scores})
            yield Plot.of(figure, "Ordinary against hard accuracy")
    if stress := scores.stress:
        yield Heading("Stress tests and probes", 3)
        yield (
            f"On {counted(stress['unchanged'].n, 'row')}. The first four changes keep the label. With a text hidden, "
            "any accuracy above the majority label's comes from the other text alone."
        )
        base = stress["unchanged"].accuracy or 0
        rows = [
            [
                " ".join(titles.get(word, word) for word in name.split("_")),
                percent(own.accuracy),
                points((own.accuracy or 0) - base),
            ]
            for name, own in stress.items()
            if name in CHANGES
        ]
        yield Grid(["change", "accuracy %", "points"], rows)
        yield from _word_order({name: own for name, own in stress.items() if name not in CHANGES})


def _word_order(probe: Mapping[str, Accuracy]) -> Iterator[Block]:
    yield Heading("Word order", 3)
    if not probe:
        yield "The word-order probe was not run. It needs plain English sentences, and a model with the label entailment."
        return
    yield (
        "Each premise, composed from this set's words, has one hypothesis that follows and one with the roles changed. "
        "A model that only matches words scores 50%. One trained with data.augment.word_order has seen such rows."
    )
    rows = [[name.replace("_", " "), _cell(own)] for name, own in probe.items()]
    yield Grid(["probe", "accuracy % (rows)"], rows)


def _slices(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Block]:
    labels = list(scores.labels)
    yield Heading("Length", 3)
    yield Grid(
        ["difference in words", "accuracy % (rows)"],
        [[name, _cell(own)] for name, own in scores.length_buckets.items()],
    )
    rows = [
        [name, _cell(own), percent(own.confidence), *map(percent, own.probabilities.values())]
        for name, own in scores.hypothesis_length.items()
    ]
    yield Grid(
        [
            f"words in the {titles['hypothesis']}",
            "accuracy % (rows)",
            "confidence %",
            *(f"mean p({name}) %" for name in labels),
        ],
        rows,
    )
    for column, values in scores.slices.items():
        yield from (Heading(f"By {column}", 3), slice_grid(column, values))


def _confusion(axes: Axes, counts: Sequence[Sequence[int]], labels: Sequence[str], title: str) -> None:
    matrix = np.array(counts)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.grid(False)
    axes.set(title=title, xlabel="predicted", ylabel="gold")
    if len(labels) <= _MOST_LABELS_DRAWN:
        names = [name[:16] for name in labels]
        axes.set_xticks(range(len(labels)), names, rotation=25, ha="right")
        axes.set_yticks(range(len(labels)), names)
        for (gold, predicted), count in np.ndenumerate(matrix):
            axes.text(
                predicted,
                gold,
                f"{count:,}",
                ha="center",
                va="center",
                color="white" if shares[gold, predicted] > 0.55 else "black",
            )
