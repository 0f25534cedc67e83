"""Answer a batch of requests with one call of the model."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

from nli_dist.inference.checking import Checker
from nli_dist.inference.requests import text_problem
from nli_dist.io.readers.values import plain_value
from nli_dist.serving.metrics import Metrics
from nli_dist.serving.schemas import (
    AnswerToCheck,
    CheckParams,
    CheckRequest,
    Pair,
    PredictParams,
    PredictRequest,
    Request,
)
from nli_dist.serving.versions import Version

_BYTES_PER_TOKEN, _CHARACTERS_PER_CLAIM, _LEAST_TOKENS = 4, 100, 4


def kind_of(request: Request) -> Hashable:
    """Return a value that is equal for requests that may share a batch.

    A request with a bad pair runs alone, so that its error counts the pairs of that request and of no other.
    """
    if isinstance(request, CheckRequest):
        return request.params or CheckParams()
    if any(text_problem(0, pair.premise, pair.hypothesis) for pair in request.records):
        return object()
    return request.params or PredictParams()


def estimated_tokens(request: Request) -> int:
    """Estimate a request's work without tokenizing it. Each claim is read against all of the passages."""

    def size(text: str) -> int:
        return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN + _LEAST_TOKENS

    return sum(
        size(answer) + sum(map(size, passages)) * (1 + len(answer) // _CHARACTERS_PER_CLAIM)
        for passages, answer in (record.texts for record in request.records)
    )


def answer_batch(version: Version, metrics: Metrics, requests: Sequence[Request]) -> list[dict[str, Any]]:
    """Return the body of each request's answer. The requests must be of one kind."""
    model, first = copy.copy(version.classifier), requests[0]  # Other threads' batches have copies of their own.
    model.tokens_read, model.warns_of_unknown = [], False  # No client would see that warning.
    records: list[Any] = [record for request in requests for record in request.records]
    if isinstance(first, PredictRequest):
        options = first.params.model_dump() if first.params else {}
        results = model.predict([each.premise for each in records], [each.hypothesis for each in records], **options)
        route, verdicts = "/predict", [result["label"] or "none" for result in results]
    else:
        params = first.params or CheckParams()
        reading = model.reading("auto", params.max_length, params.window, None)
        checker = Checker(reading, params.min_precision, params.on_error)
        results = list(checker.check((each.answer, each.passages) for each in records))
        route, verdicts = "/check", [claim["verdict"] for result in results for claim in result["claims"]]
    metrics.record_batch(route, sum(model.tokens_read), verdicts)
    remaining, in_use = iter(results), version.in_answers
    return [{"model": in_use, "results": [{"id": own} | next(remaining) for own in _ids(each)]} for each in requests]


def _ids(request: Request) -> list[Any]:
    records: Sequence[Pair | AnswerToCheck] = request.records
    return [plain_value(each.id) if "id" in each.model_fields_set else at for at, each in enumerate(records, 1)]
