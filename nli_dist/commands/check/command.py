"""The function `nli_dist.check`."""

import logging
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Unpack

from nli_dist.arguments.kept_columns import KeptColumns
from nli_dist.arguments.models import Model
from nli_dist.arguments.scoring import InferenceOptions, load_copy
from nli_dist.arguments.sets import InputSet, OneSet, Reading, takes_sets
from nli_dist.inference.checking import Checker
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.results import claim_records
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.passages import passages_in
from nli_dist.plurals import counted
from nli_dist.reports.results import Stream

logger = logging.getLogger("nli_dist")

_OUTPUT_KEYS = ("answer", "supported", "score", "claims", "threshold", "truncated", "error")


@takes_sets
def check(
    model: Model,
    data: OneSet,
    *,
    min_precision: float | None = None,
    model_labels: ModelLabels | None = None,
    keep: Sequence[str] = (),
    reading: Reading = None,
    **options: Unpack[InferenceOptions],
) -> Stream:
    """Check each answer of a set against its passages. The set is streamed, so it may be larger than memory.

    Args:
        model: A run's folder, an MLflow URI, a Hugging Face classifier, or a model from `load_model`. It needs NLI's
            labels.
        data: A set with the columns `answer` and `passages`, or with those of a pair. `passages` is a text or a list of
            texts. In `reading`, the answer's column is named as `hypothesis`, and the passages' as `premise`.
        min_precision: The precision, such as 0.95, that "supported" must have had on the model's validation data.
        model_labels: The model's labels in the order of its logits, or a mapping that renames them.
        keep: Columns to copy into each result.
        reading: How to read the set. See below.
        **options: `precision`, `max_length` and `window`, as in `load_model`.

    Returns:
        A generator whose `to_pandas()` reads all that is left, and has a row for each claim.
        It yields a dict for each answer, in input order, with `id`, the kept columns, `answer`, and the keys that the `check` of
        a loaded model returns. An answer that cannot be checked is not supported, and has the reason in `error`.

    Example:
        >>> for line in nli_dist.check("runs/checker", "answers.jsonl"):
        ...     print(line["id"], [claim["text"] for claim in line["claims"] if claim["verdict"] != "supported"])
    """
    dataset, classifier = InputSet.of(data, reading), load_copy(model, model_labels, options)
    checker, kept = Checker(classifier, min_precision, on_error="report"), KeptColumns.of(keep, _OUTPUT_KEYS)
    if min_precision is not None and classifier.operating_point:
        used, usual = checker.point.thresholds[0], classifier.operating_point.thresholds[0]
        logger.info(
            "On %s, a score of %g had a precision of %s and a recall of %s. The usual threshold has %s and %s.",
            counted(checker.point.rows, "validation row"),
            used.score,
            *(f"{value:.1%}" for each in (used, usual) for value in (each.precision, each.recall)),
        )
    reader = PairReader(dataset.source, dataset.options, labelled=False, keep=kept.names, every_row=True, answers=True)
    return Stream(_results(checker, dataset, reader, kept), claim_records)


def _results(
    checker: Checker, dataset: InputSet, reader: PairReader, kept: KeptColumns
) -> Generator[dict[str, Any], None, None]:
    waiting, failures = deque[dict[str, Any]](), 0

    def inputs() -> Iterator[tuple[str, list[str | None]]]:
        for table in reader:
            texts = table["hypothesis"].to_pylist(), table["premise"].to_pylist()
            for start, answer, cell in zip(kept.values(table), *texts, strict=True):
                waiting.append(start | {"answer": answer})
                yield answer, passages_in(cell)

    for result in checker.check(inputs()):
        failures += "error" in result
        yield waiting.popleft() | result
    dataset.check_unchanged()
    if failures:
        logger.warning("%s could not be checked in full. See `error`.", counted(failures, "answer"))
    if reader.bad:
        logger.warning("%s skipped.", counted(reader.bad, "bad row was", "bad rows were"))
