"""The page of one model's scores."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from nli_dist.data.stress import CHANGES
from nli_dist.evaluation.scores import Accuracy, Calibration, Evaluation, SetScores
from nli_dist.reports.figures import BLUE, GREY, new_figure
from nli_dist.reports.frontier import FRONTIER_NOTE, draw_frontier, has_frontier
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.text import Grid, debias_text, percent, points, set_notes, sets_grid

_MOST_LABELS_DRAWN = 12


def evaluation_page(title: str, result: Evaluation, notes: Sequence[str] = ()) -> Page:
    blocks: list[Block] = [
        f"Method: {result.method}. Debiasing: {debias_text(result.debias)}.",
        sets_grid(result),
    ]
    blocks += [*set_notes(result), *notes]
    for name, scores in result.sets.items():
        blocks += [Heading(str(name)), *_errors(scores), *_shortcuts(scores), *_slices(scores)]
    for kind, own in result.added.items():
        rows = [[str(row.source_id), row.premise, row.hypothesis, row.label] for row in own.samples]
        blocks += [
            Heading(f"Training rows: {kind}"),
            f"{own.n:,} in each epoch, such as these.",
            Grid(["from the row", "premise", "hypothesis", "label"], rows, 4),
        ]
    return Page(f"Evaluation of {title}", blocks)


def _cell(part: Accuracy) -> str:
    return f"{percent(part.accuracy)} ({part.n:,})"


def _errors(scores: SetScores) -> Iterator[Block]:
    labels = scores.labels
    rows = [[name, f"{own.n:,}", *map(percent, (own.precision, own.recall, own.f1))] for name, own in labels.items()]
    yield Grid(["label", "rows", "precision %", "recall %", "F1 %"], rows)
    with new_figure(10, 3.2) as figure:
        every, overlapping, calibration = figure.subplots(1, 3)
        _confusion(every, scores.confusion, list(labels), "all rows")
        _confusion(overlapping, scores.high_overlap_confusion, list(labels), "rows with high overlap")
        _calibration(calibration, scores.calibration)
        yield Plot.of(figure, "Confusion matrices and calibration")
    if scores.errors:
        rows = [[e.gold, e.predicted, f"{e.n:,}", percent(e.share)] for e in scores.errors[:12]]
        yield Grid(["gold", "predicted", "errors", "% of errors"], rows, 2)


def _shortcuts(scores: SetScores) -> Iterator[Block]:
    yield Heading("Artifacts", 3)
    rest = scores.no_artifact
    yield (
        "Aligned rows have the label that the artifact usually has. A model that leans on the artifact does worse on the "
        "conflicting ones. "
        + (f"On rows with no artifact, it scores {_cell(rest)}." if rest.n else "Every row has an artifact.")
    )
    rows = [
        [name, own.aligned_label, *map(_cell, (own, own.aligned, own.conflicting))]
        for name, own in scores.artifacts.items()
        if own.n
    ]
    yield Grid(["artifact", "usual label", "all % (rows)", "aligned", "conflicting"], rows, 2)
    if has_frontier(scores):
        yield from (Heading("Debiasing", 3), FRONTIER_NOTE)
        with new_figure(7, 3.4) as figure:
            draw_frontier(figure, {"": scores})
            yield Plot.of(figure, "Ordinary against hard accuracy")
    if stress := scores.stress:
        yield Heading("Stress tests and probes", 3)
        yield (
            f"On {stress['unchanged'].n:,} rows. The first four changes keep the label. With a text hidden, any accuracy "
            "above the majority label's comes from the other text alone."
        )
        base = stress["unchanged"].accuracy or 0
        rows = [
            [name.replace("_", " "), percent(own.accuracy), points((own.accuracy or 0) - base)]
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


def _slices(scores: SetScores) -> Iterator[Block]:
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
        ["words in the hypothesis", "accuracy % (rows)", "confidence %", *(f"mean p({name}) %" for name in labels)],
        rows,
    )
    for column, values in scores.slices.items():
        yield Heading(f"By {column}", 3)
        rows = [[value, _cell(own), *map(_cell, own.labels.values())] for value, own in values.items()]
        yield Grid([column, "accuracy % (rows)", *labels], rows)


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


def _calibration(axes: Axes, calibration: Calibration) -> None:
    filled = [each for each in calibration.bins if each.n]
    axes.plot([0, 100], [0, 100], color=GREY, linewidth=1, linestyle="--")
    axes.plot(
        *([100 * getattr(each, key) for each in filled] for key in ("confidence", "accuracy")),
        color=BLUE,
        marker="o",
        markersize=4,
    )
    axes.set(
        title=f"calibration error {percent(calibration.expected_error)}%",
        xlabel="confidence (%)",
        ylabel="accuracy (%)",
    )
