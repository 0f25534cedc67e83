"""The HTML page of one model's scores, which `evaluate` and `train` write."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.scores import Accuracy, ArtifactScores, ErrorRow, Evaluation, SetScores, SuiteScores
from nli_dist.plurals import counted
from nli_dist.reports.confidence import confidence_blocks
from nli_dist.reports.figures import new_figure
from nli_dist.reports.findings import model_findings
from nli_dist.reports.frontier import FRONTIER_NOTE, draw_frontier, has_frontier
from nli_dist.reports.notes import set_notes
from nli_dist.reports.page import Block, Heading, Page, Plot
from nli_dist.reports.suite_page import suite_blocks
from nli_dist.reports.suites import suite_finding, suite_notes
from nli_dist.reports.tables import sets_table, slice_table
from nli_dist.reports.text import Table, column_titles, debias_text, join_findings, percent, points
from nli_dist.reports.training import Records, training_blocks
from nli_dist.text.stress import CHANGES

_MAX_LABELS_DRAWN = 12


def evaluation_page(title: str, result: Evaluation, notes: Sequence[str] = (), training: Sequence[Block] = ()) -> Page:
    findings = result.findings or all_findings(
        {name: model_findings(scores, result.columns.get(name, {})).findings for name, scores in result.sets.items()},
        result.suites,
    )
    blocks: list[Block] = [
        *findings,
        Heading("Scores", unfolded=True),
        f"Method: {result.method}. Debiasing: {debias_text(result.debias)}. Temperature: {result.temperature:g}.",
        *([sets_table(result)] if result.sets else []),
    ]
    blocks += [*set_notes(result), *notes, *training]
    for suite, of_suite in result.suites.items():
        blocks += [*suite_blocks(suite, {"the model": of_suite}), *suite_notes(suite, of_suite)]
    for name, scores in result.sets.items():
        titles = column_titles(result.columns.get(name, {}))
        blocks += [
            Heading(str(name), unfolded=len(result.sets) == 1 and not training),
            *_label_blocks(scores, titles),
            *error_blocks(result.examples.get(name, {}), titles),
        ]
        blocks += _shortcut_blocks(scores, result.debias, titles)
        blocks += [*_slice_blocks(scores, titles), *confidence_blocks(scores)]
    for kind, added in result.added.items():
        rows = [[str(row.source_id), row.premise, row.hypothesis, row.label] for row in added.samples]
        blocks += [
            Heading(f"Training rows: {kind}"),
            f"{added.n:,} in each epoch, such as these.",
            Table(["from the row", "premise", "hypothesis", "label"], rows, 4),
        ]
    return Page(f"Evaluation of {title}", blocks)


def run_page(title: str, metrics: Mapping[str, Any], history: Records, evaluations: Records) -> Page:
    """Return the page of a run, from the content of its `metrics.json`, `history.jsonl` and `evaluations.jsonl`."""
    training = training_blocks(history, evaluations, metrics.get("averaged_steps") or [metrics["best_step"]])
    return evaluation_page(title, Evaluation.model_validate(metrics), training=training)


def all_findings(of_sets: Mapping[Any, list[str]], suites: Mapping[str, SuiteScores]) -> list[str]:
    """Return the findings of each set, followed by one finding for each suite."""
    return [*join_findings(of_sets), *(suite_finding(name, scores) for name, scores in suites.items())]


def error_blocks(examples: Mapping[str, list[ErrorRow]], titles: Mapping[str, str]) -> Iterator[Block]:
    for title, errors in examples.items():
        rows = [[str(e.id), e.premise, e.hypothesis, e.gold, e.label, percent(e.confidence)] for e in errors]
        yield from (Heading(title, 3), Table([*titles.values(), "predicted", "confidence %"], rows, 5))


def _cell(part: Accuracy | None) -> str:
    return "–" if part is None else f"{percent(part.accuracy)} ({part.n:,})"


def _label_blocks(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Block]:
    labels = scores.labels
    rows = [
        [name, f"{label.n:,}", *map(percent, (label.precision, label.recall, label.f1))]
        for name, label in labels.items()
    ]
    yield Table([titles["label"], "rows", "precision %", "recall %", "F1 %"], rows)
    matrices = {"all rows": scores.confusion}
    if scores.high_overlap_confusion != scores.confusion:
        matrices["rows with high overlap"] = scores.high_overlap_confusion
    if matrices := {title: counts for title, counts in matrices.items() if np.any(counts)}:
        with new_figure(4 * len(matrices), 3.2) as figure:
            for axes, title in zip(figure.subplots(1, len(matrices), squeeze=False)[0], matrices, strict=True):
                _draw_confusion(axes, matrices[title], list(labels), title)
            yield Plot.of(figure, f"The confusion of {', and of '.join(matrices)}")
    if scores.errors:
        rows = [[e.gold, e.predicted, f"{e.n:,}", percent(e.share)] for e in scores.errors[:12]]
        yield Table(["gold", "predicted", "errors", "% of errors"], rows, 2)


def _artifact_cells(artifact: ArtifactScores) -> list[str]:
    aligned = artifact.aligned, artifact.aligned_control
    return [_cell(part) for part in (artifact, *aligned, artifact.conflicting, artifact.conflicting_control)]


def _shortcut_blocks(scores: SetScores, debias: Debias, titles: Mapping[str, str]) -> Iterator[Block]:
    yield Heading("Artifacts", 3)
    rest = scores.no_artifact
    rows = [[name, part.aligned_label, *_artifact_cells(part)] for name, part in scores.artifacts.items() if part.n]
    explanation = (
        "Aligned rows have the label that the artifact usually has. Each control has rows of the same labels without the "
        "artifact. A model that leans on it beats the control on aligned rows, and trails it on conflicting ones. "
        + (f"On rows with no artifact, it scores {_cell(rest)}." if rest.n else "Every row has an artifact.")
    )
    yield explanation if rows else "No row has an artifact."
    yield Table(["artifact", "usual label", "all % (rows)", "aligned", "control", "conflicting", "control"], rows, 2)
    if has_frontier(scores):
        yield from (Heading("Debiasing", 3), FRONTIER_NOTE)
        with new_figure(8, 4) as figure:
            draw_frontier(figure, {"": (scores, debias)})
            yield Plot.of(figure, "Ordinary against hard accuracy")
    if stress := scores.stress:
        yield Heading("Stress tests and probes", 3)
        yield (
            f"On {counted(stress['unchanged'].n, 'row')}. The first four changes keep the label. With a text hidden, "
            "any accuracy above the majority label's comes from the other text alone."
        )
        unchanged, rows = stress["unchanged"].accuracy or 0, []
        for name, part in stress.items():
            if name in CHANGES:
                change = " ".join(titles.get(word, word) for word in name.split("_"))
                rows.append([change, percent(part.accuracy), points((part.accuracy or 0) - unchanged)])
        yield Table(["change", "accuracy %", "points"], rows)
        yield from _word_order_blocks({name: part for name, part in stress.items() if name not in CHANGES})


def _word_order_blocks(probe: Mapping[str, Accuracy]) -> Iterator[Block]:
    yield Heading("Word order", 3)
    if not probe:
        yield "The word-order probe was not run. It needs plain English sentences, and a model with the label entailment."
        return
    yield (
        "Each premise, composed from this set's words, has one hypothesis that follows and one with the roles changed. "
        "A model that only matches words scores 50%. One trained with data.augment.word_order has seen such rows."
    )
    rows = [[name.replace("_", " "), _cell(part)] for name, part in probe.items()]
    yield Table(["probe", "accuracy % (rows)"], rows)


def _slice_blocks(scores: SetScores, titles: Mapping[str, str]) -> Iterator[Block]:
    yield Heading("Length", 3)
    rows = [[name, _cell(part)] for name, part in scores.length_buckets.items() if part.n]
    yield Table(["difference in words", "accuracy % (rows)"], rows)
    rows = [
        [name, _cell(part), percent(part.confidence), *map(percent, part.probabilities.values())]
        for name, part in scores.hypothesis_length.items()
        if part.n
    ]
    means = (f"mean p({name}) %" for name in scores.labels)
    yield Table([f"words in the {titles['hypothesis']}", "accuracy % (rows)", "confidence %", *means], rows)
    for column, values in scores.slices.items():
        yield from (Heading(f"By {column}", 3), slice_table(column, values))


def _draw_confusion(axes: Axes, counts: Sequence[Sequence[int]], labels: Sequence[str], title: str) -> None:
    matrix = np.array(counts)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.grid(False)
    axes.set(title=title, xlabel="predicted", ylabel="gold")
    if len(labels) <= _MAX_LABELS_DRAWN:
        names = [name[:16] for name in labels]
        axes.set_xticks(range(len(labels)), names, rotation=25, ha="right")
        axes.set_yticks(range(len(labels)), names)
        for (gold, predicted), count in np.ndenumerate(matrix):
            colour = "white" if shares[gold, predicted] > 0.55 else "black"
            axes.text(predicted, gold, f"{count:,}", ha="center", va="center", color=colour)
