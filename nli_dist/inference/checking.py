"""Check answers against passages: split each answer into claims, and give each claim a verdict and its evidence."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.support import OperatingPoint
from nli_dist.evaluation.windows import Windows
from nli_dist.inference.long_settings import Windowing
from nli_dist.inference.model_labels import labels_argument
from nli_dist.inference.requests import AnswerOptions
from nli_dist.inference.windows import Row, WindowReader
from nli_dist.io.readers.formats.base import MAX_TEXT
from nli_dist.io.readers.values import SURROGATE
from nli_dist.labels import is_nli, listed
from nli_dist.text.claims import Claim, claims

if TYPE_CHECKING:
    from nli_dist.inference.classifier import Classifier

Result = dict[str, Any]
_NOT_CHECKED: Result = {"verdict": "unsupported", "score": 0.0, "evidence": None, "conflict": None}


class Checker:
    """Checks many answers at once, so that the windows of all their claims share batches.

    Args:
        model: A model with NLI's labels that reads both texts. It never cuts text here, whatever its `long` is.
        min_precision: The precision that "supported" must have had on the validation data.
        on_error: "raise" refuses an input that is not text or is too long. "report" gives its result an `error`.
        split: The function that finds an answer's claims, and says what the model reads for each.

    Example:
        results = list(Checker(model).check(zip(answers, passages_of_each)))
    """

    def __init__(
        self,
        model: "Classifier",
        min_precision: float | None = None,
        on_error: str = "raise",
        split: Callable[[str], list[Claim]] = claims,
    ) -> None:
        if not is_nli(model.labels):
            raise InputError(
                f"To check claims, a model needs NLI's labels, but this one has {listed(model.labels)}. Rename them with "
                f"{labels_argument({'SUPPORTS': 'entailment', 'REFUTES': 'contradiction'})} or the like."
            )
        if not model.reads_both_texts:
            raise InputError(
                "To check claims, a model must read both the claim and the passages, but this one was trained on one "
                "text alone. Use a model with method.input=pair."
            )
        self._debias, self._split, self._reports = model.debias, split, AnswerOptions(on_error=on_error).reports
        reader = model.window_reader(Windowing(model.windowing.size if model.windowing else None), [model.debias.rule])
        self.point: OperatingPoint = reader.combination.point
        self._extra: Result = {}
        if min_precision is not None:
            self.point = self.point.with_precision(min_precision)
            self._extra = {"threshold": self.point.thresholds[0].model_dump()}
        self.reader: WindowReader = replace(reader, combination=replace(reader.combination, point=self.point))

    def check(self, inputs: Iterable[tuple[Any, Any]]) -> Iterator[Result]:
        """Yield a result for each answer and its passages, in order. The inputs are taken one batch at a time."""
        waiting: dict[int, tuple[str, list[Claim], str | None]] = {}

        def rows() -> Iterator[Row]:
            for number, (answer, passages) in enumerate(inputs):
                try:
                    answer, passages = checked_texts(answer, passages)
                except InputError as error:
                    if not self._reports:
                        raise InputError(f"Answer {number + 1}: {error}" if number else str(error)) from None
                    waiting[number] = "", [], str(error)
                    yield Row(number, [], [])
                    continue
                found = self._split(answer)
                waiting[number] = answer, found, None if found else "The answer has no claim to check."
                yield Row(number, [claim.statement for claim in found], passages)

        for batch in self.reader.read(rows()):
            verdicts = _verdicts(batch.windows, self._debias)
            for number, problems in batch.problems.items():
                answer, found, error = waiting.pop(number)
                checked: list[Result] = [
                    {"text": answer[slice(*claim.span)], "span": list(claim.span)}
                    | (_NOT_CHECKED | {"error": str(problem)} if problem else next(verdicts))
                    for claim, problem in zip(found, problems, strict=True)
                ]
                error = error or next(filter(None, problems), None)
                yield {
                    "supported": bool(checked) and all(claim["verdict"] == "supported" for claim in checked),
                    "score": min((claim["score"] for claim in checked), default=0.0),
                    "claims": checked,
                    **self._extra,
                    **({"truncated": True} if number in batch.partly_read and not error else {}),
                    **({"error": str(error)} if error else {}),
                }


def _verdicts(windows: Windows | None, debias: Debias) -> Iterator[Result]:
    if windows is None:
        return
    verdicts, places = windows.verdicts(debias), windows.places

    def place(window: int) -> Result:
        first, *others = ({"passage": at, "span": span} for at, *span in places[window].tolist() if at >= 0)
        return first | {"also": others} if others else first

    for at, score in enumerate(verdicts.score.tolist()):
        verdict = (
            "supported" if verdicts.supported[at] else "contradicted" if verdicts.contradicted[at] else "unsupported"
        )
        yield {
            "verdict": verdict,
            "score": score,
            "evidence": None if verdict == "unsupported" else place(verdicts.deciding[at]),
            "conflict": None if verdicts.conflict[at] < 0 else place(verdicts.conflict[at]),
        }


def checked_texts(answer: Any, passages: Any) -> tuple[str, Sequence[str]]:
    """Return an answer and its list of passages. None counts as an empty text, so that the other passages keep their
    numbers."""
    if passages is None or isinstance(passages, str):
        passages = [passages]
    if (
        not isinstance(passages, Iterable)
        or isinstance(passages, bytes | Set | Mapping)
        or getattr(passages, "ndim", 1) != 1
    ):
        raise InputError(f"The passages must be a text or a list of texts, not a {type(passages).__name__}.")
    passages = passages.to_pylist() if hasattr(passages, "to_pylist") else passages
    answer, *passages = texts = ["" if text is None else text for text in (answer, *passages)]
    for at, text in enumerate(texts):
        name = f"Passage {at - 1}" if at else "The answer"
        if not isinstance(text, str):
            raise InputError(f"{name} must be text, not a {type(text).__name__}.")
        if SURROGATE.search(text):
            raise InputError(f"{name} is not valid Unicode: it has a lone surrogate.")
    if max(len(answer), sum(map(len, passages))) > MAX_TEXT:
        raise InputError(f"An answer may have {MAX_TEXT:,} characters, and so may its passages together.")
    return answer, passages
