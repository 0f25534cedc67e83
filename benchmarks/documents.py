"""How well and how fast models check claims against real documents, beside word overlap.

    python -m benchmarks.documents FOLDER MODEL [MODEL ...] [--rows 100 fm2=400] [--dev-rows 40] [--precision int8]

FOLDER has the folders dev/ and test/, in which each file is a set. A sample of a set has equally many rows that are
entailed and that are not. Each model's one threshold, and that of word overlap, is chosen on a sample of dev/. While you
choose a model or a setting, give `--split dev`, which does not open test/.
"""

import argparse
import copy
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.metrics import roc_curve

import nli_dist
from benchmarks.watch import print_table
from nli_dist.data.groups import Groups
from nli_dist.evaluation.balanced import ACCURACY, Estimate
from nli_dist.evaluation.intervals import accuracy_interval, group_numbers
from nli_dist.evaluation.support import OperatingPoint, Threshold
from nli_dist.inference.checking import Checker
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.initial_model import packed
from nli_dist.inference.precision import at_precision
from nli_dist.io.readers.columns import KEEP, MissingColumn
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.suites import resolve_suite, suite_sets
from nli_dist.text.artifacts import Artifacts
from nli_dist.text.claims import claims
from nli_dist.text.evidence import located
from nli_dist.text.relevance import stems
from nli_dist.text.sentences import Span
from nli_dist.text.windows import Document

OVERLAP = "word overlap"
EVIDENCE = "evidence"
RESAMPLES = 2000


@dataclass(frozen=True)
class Sample:
    premises: list[str]
    hypotheses: list[str]
    entailed: np.ndarray
    documents: np.ndarray
    """A key for each row, which is the same for rows with the same premise."""
    gold: list[list[Span]]
    """Where each row's gold sentences are in its premise."""

    @staticmethod
    def of(table: pa.Table, rows: int, seed: int) -> "Sample":
        """Draw half of the rows from each class, or all of a class that has too few. A larger sample holds a smaller."""
        table = table.take(np.random.default_rng(seed).permutation(len(table)))
        entailed = np.equal(table["label"].to_numpy(), "entailment")
        if entailed.all() or not entailed.any():
            raise nli_dist.InputError("Every set needs rows that are entailed and rows that are not.")
        chosen = np.concatenate([np.flatnonzero(side)[: max(rows // 2, 2)] for side in (entailed, ~entailed)])
        table = table.take(chosen)
        gold = [
            [span for each in located(json.loads(row.get(KEEP + EVIDENCE, "null")), row["premise"]) for span in each]
            for row in table.to_pylist()
        ]
        texts = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
        return Sample(*texts, entailed[chosen], Groups().keys(table), gold)


class Checked(NamedTuple):
    results: list[dict[str, Any]]
    cpu_seconds: float

    @property
    def scores(self) -> np.ndarray:
        return np.array([result["score"] for result in self.results])


def read_samples(folder: Path, sizes: Sequence[str], seed: int) -> dict[str, Sample]:
    """Sample each set of a folder. An item of `sizes` is a number of rows for every set, or `SET=ROWS` for one."""
    rows = {name: int(count) for name, _, count in (size.rpartition("=") for size in sizes)}
    sets, samples = suite_sets(resolve_suite(str(folder))), {}
    if unknown := rows.keys() - {"", *sets}:
        raise nli_dist.InputError(f"{folder} has no set {unknown.pop()!r}.")
    for name, source in sets.items():
        try:
            table = pa.concat_tables(PairReader(source, keep=[EVIDENCE]))
        except MissingColumn:
            table = pa.concat_tables(PairReader(source))
        samples[name] = Sample.of(table, rows.get(name, rows.get("", len(table) * 2)), seed)
    return samples


def open_checker(name: str, precision: str, window: int | None) -> tuple[Checker, Classifier]:
    """Open a model in its fastest form. Its threshold is 0, which changes no score, so that every claim has evidence."""
    model = copy.copy(at_precision(packed(nli_dist.load_model(name)), precision).reading(None, None, window, None))
    thresholds = (Threshold(score=0, precision=0, recall=1),)
    model.operating_point = (model.operating_point or OperatingPoint()).model_copy(update={"thresholds": thresholds})
    model.check("It is warm.", "This warms the model up.")
    return Checker(model, on_error="report"), model


def check(checker: Checker, sample: Sample) -> Checked:
    began = time.process_time()
    results = list(checker.check(zip(sample.hypotheses, sample.premises, strict=True)))
    return Checked(results, time.process_time() - began)


def best_threshold(samples: Mapping[str, Sample], scores: Mapping[str, np.ndarray]) -> float:
    """Return the threshold with the best mean balanced accuracy over the sets."""
    classes = [sample.entailed for sample in samples.values()]
    weights = np.concatenate([1 / np.bincount(each)[each.astype(int)] for each in classes])
    joined = np.concatenate([scores[name] for name in samples])
    false_rate, true_rate, thresholds = roc_curve(np.concatenate(classes), joined, sample_weight=weights)
    return float(thresholds[np.argmax(true_rate - false_rate)])


def resampled_auc(sample: Sample, scores: np.ndarray, seed: int) -> np.ndarray:
    """Return the AUC, and then its value in each bootstrap resample of the documents, or NaN if one lacks a class."""
    keys, document = np.unique(sample.documents, return_inverse=True)
    drawn = np.random.default_rng(seed).multinomial(len(keys), np.full(len(keys), 1 / len(keys)), RESAMPLES)
    weights = np.vstack([np.ones(len(keys)), drawn])[:, document]
    positive, negative = weights[:, sample.entailed], weights[:, ~sample.entailed]
    wins = (np.sign(scores[sample.entailed, None] - scores[None, ~sample.entailed]) + 1) / 2
    with np.errstate(invalid="ignore"):
        return ((positive @ wins) * negative).sum(1) / (positive.sum(1) * negative.sum(1))


def finds(span: Sequence[int], gold: Sequence[Span]) -> bool:
    """Return whether a span holds half of a gold sentence, or has half of itself in one."""
    return any(
        2 * (min(span[1], end) - max(span[0], start)) >= min(span[1] - span[0], end - start) for start, end in gold
    )


def evidence_hits(checker: Checker, model: Classifier, sample: Sample, checked: Checked) -> list[tuple[float, ...]]:
    """Score the evidence for the longest claim of each entailed row that has gold sentences.

    A row's values are its number; whether the model's evidence is right; whether the window with most of the claim's
    words is; the chance that a random window is; and the number of words in the model's evidence.
    """
    hits = []
    for row in np.flatnonzero(sample.entailed).tolist():
        premise, gold, found = sample.premises[row], sample.gold[row], claims(sample.hypotheses[row])
        if not (gold and found):
            continue
        longest = max(range(len(found)), key=lambda at: len(found[at].statement))
        claim, evidence = found[longest].statement, checked.results[row]["claims"][longest]["evidence"]
        if evidence is None:  # The claim could not be read, so it has no windows either.
            hits.append((row, 0.0, 0.0, 0.0, 0.0))
            continue
        document, words = Document(premise, model.count_tokens), stems(claim)
        fit = checker.reader.sizes.beside(int(model.count_tokens([claim])[0]))
        assert fit is not None
        windows = document.windows(*fit)
        closest = windows[int(np.argmax([document.overlap(window, words).of_window for window in windows]))]
        floors = finds(closest, gold), fmean(finds(window, gold) for window in windows)
        spans = [each["span"] for each in (evidence, *evidence.get("also", ()))]
        size = sum(len(premise[start:end].split()) for start, end in spans)
        hits.append((row, any(finds(span, gold) for span in spans), *floors, size))
    return hits


def cell(value: float, interval: Sequence[float]) -> str:
    return f"{100 * value:.1f} ({100 * interval[0]:.0f} to {100 * interval[1]:.0f})"


def bootstrap_cell(values: np.ndarray) -> str:
    return cell(values[0], np.nanquantile(values[1:], [0.025, 0.975]))


def print_scores(
    samples: Mapping[str, Sample], scores: Mapping[str, Mapping[str, np.ndarray]], thresholds: Mapping[str, float]
) -> None:
    """Print the AUC and the balanced accuracy of each system on each set. The resamples are the same for all systems."""
    columns = {
        "set": [*samples, "mean", "mean minus word overlap's"],
        "rows, documents": [
            *(f"{len(each.entailed)}, {len(set(each.documents))}" for each in samples.values()),
            "",
            "",
        ],
    }
    means: dict[str, np.ndarray] = {}
    for system, by_set in scores.items():
        aucs = [resampled_auc(sample, by_set[name], seed) for seed, (name, sample) in enumerate(samples.items())]
        means[system] = np.mean(aucs, axis=0)
        gain = "" if system == OVERLAP else bootstrap_cell(means[system] - means[OVERLAP])
        columns[f"AUC: {system}"] = [*map(bootstrap_cell, [*aucs, means[system]]), gain]
    for system, by_set in scores.items():
        estimates = [
            Estimate.of((by_set[name] >= thresholds[system]) == each.entailed, each.entailed, each.documents, ACCURACY)
            for name, each in samples.items()
        ]
        cells = [cell(each.value, each.interval()) for each in (*estimates, Estimate.mean_of(estimates))]
        columns[f"balanced accuracy: {system}"] = [*cells, ""]
    print_table(list(columns), list(zip(*columns.values(), strict=True)))
    print("\nThresholds from dev/:", ", ".join(f"{system} {value:.3f}" for system, value in thresholds.items()))


def evidence_line(sample: Sample, hits: Sequence[tuple[float, ...]]) -> list[str]:
    rows, by_model, by_words, by_chance, words = np.array(hits, float).T
    documents = group_numbers(sample.documents[rows.astype(int)])
    cells = [cell(each.mean(), accuracy_interval(each > 0, documents)) for each in (by_model, by_words)]
    return [str(len(rows)), *cells, f"{100 * by_chance.mean():.1f}", f"{words.mean():.0f}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("models", metavar="MODEL", nargs="+")
    parser.add_argument("--rows", nargs="+", default=["100"], help="rows to score: a number for all sets, or SET=ROWS")
    parser.add_argument("--dev-rows", nargs="+", default=["40"], help="rows to choose thresholds on, in the same form")
    parser.add_argument("--dev", type=Path, help="a folder in place of dev/, for a model that trained on part of that")
    parser.add_argument("--split", choices=["test", "dev"], default="test")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--window", type=int, help="tokens in a window, in place of each model's default")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    try:
        dev = read_samples(given.dev or given.folder / "dev", given.dev_rows, given.seed + 1)
        samples = read_samples(given.folder / given.split, given.rows, given.seed)
        checkers = {name: open_checker(name, given.precision, given.window) for name in given.models}
    except (nli_dist.InputError, ValueError) as error:
        parser.error(str(error))

    def overlaps(sets: Mapping[str, Sample]) -> dict[str, np.ndarray]:
        return {name: Artifacts.of(each.premises, each.hypotheses).overlap for name, each in sets.items()}

    scores, thresholds = {OVERLAP: overlaps(samples)}, {OVERLAP: best_threshold(dev, overlaps(dev))}
    evidence, speeds = [], []
    for system, (checker, model) in checkers.items():
        thresholds[system] = best_threshold(dev, {name: check(checker, each).scores for name, each in dev.items()})
        checked = {name: check(checker, each) for name, each in samples.items()}
        scores[system] = {name: each.scores for name, each in checked.items()}
        for name, sample in samples.items():
            if hits := evidence_hits(checker, model, sample, checked[name]):
                evidence.append([system, name, *evidence_line(sample, hits)])
        seconds = [each.cpu_seconds / len(each.results) for each in checked.values()]
        unread = sum("error" in result for each in checked.values() for result in each.results)
        speeds.append([system, *(f"{1 / each:.1f}" for each in (*seconds, fmean(seconds))), str(unread)])

    print_scores(samples, scores, thresholds)
    floors = ["window with most of the claim's words", "random window"]
    print_table(["evidence of", "set", "rows", "% with a gold sentence", *floors, "words of evidence"], evidence)
    print_table(["documents a CPU second", *samples, "an even mix", "rows not read"], speeds)


if __name__ == "__main__":
    main()
