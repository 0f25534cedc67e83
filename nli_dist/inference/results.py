"""The results of a model's `predict` and `check`. They are dicts and lists that a notebook displays as tables."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nli_dist.reports.results import Record, Report, Result
from nli_dist.reports.text import Table, percent

if TYPE_CHECKING:
    from nli_dist.reports.page import Block, Page

_MAX_SHOWN = 30
_CLAIM_KEYS = ("text", "span", "verdict", "score", "evidence", "conflict")
_ANSWER_KEYS = ("score", "claims", "threshold")


class Prediction(Report):
    """The answer for one pair."""

    pair: Sequence[Any] = (None, None)

    @staticmethod
    def of(answer: Record, premise: Any, hypothesis: Any) -> "Prediction":
        prediction = Prediction(answer)
        prediction.pair = premise, hypothesis
        return prediction

    def _records(self) -> Iterator[Record]:
        return Predictions([self])._records()

    def _page(self) -> "Page":
        return Predictions([self])._page()


class Predictions(Result, list[dict[str, Any]]):
    """The answers for some pairs. Each answer holds its own pair, so the table is still right after a `sort`."""

    def _records(self) -> Iterator[Record]:
        for answer in self:
            yield from prediction_records(dict(zip(("premise", "hypothesis"), _pair(answer), strict=True)) | answer)

    def _page(self) -> "Page":
        shown = self[:_MAX_SHOWN]
        labels = list(dict.fromkeys(label for answer in shown for label in answer["probabilities"] or ()))
        rows = []
        for number, answer in enumerate(shown):
            premise, hypothesis = ("" if text is None else str(text) for text in _pair(answer))
            evidence = premise[slice(*answer["evidence"])] if answer.get("evidence") else premise
            note = answer.get("error") or ("Some of the text was not read." if answer["truncated"] else "")
            texts = [premise, "" if evidence == premise else evidence, hypothesis, answer["label"] or "–", note]
            rows.append([str(number), *texts, *(percent((answer["probabilities"] or {}).get(key)) for key in labels)])
        header = ["", "premise", "evidence", "hypothesis", "label", "note", *(f"{label} %" for label in labels)]
        return _table_page([] if self else ["There are no pairs."], Table(header, rows, 6), len(self), "pairs")


class CheckedAnswer(Report):
    """The verdicts on the claims of one answer."""

    passages: Sequence[str] = ()

    def _records(self) -> Iterator[Record]:
        for claim in self["claims"]:
            yield claim | {f"{key}_text": self._text_at(*_places(claim[key])) for key in ("evidence", "conflict")}

    def _page(self) -> "Page":
        def quoted(place: Record | None) -> str:
            return " ".join(f"[passage {each['passage']}] {self._text_at(each) or ''}" for each in _places(place))

        claims = self["claims"]
        summary = "The answer is supported." if self["supported"] else "The answer is not supported."
        summary += (
            f" Supported claims: {sum(claim['verdict'] == 'supported' for claim in claims):,} of {len(claims):,}."
        )
        notes = (
            [self["error"]] if "error" in self else ["Some of the text was not read."] if "truncated" in self else []
        )
        rows = [
            [each["text"], each["verdict"], quoted(each["evidence"]), quoted(each["conflict"]), percent(each["score"])]
            for each in claims[:_MAX_SHOWN]
        ]
        table = Table(["claim", "verdict", "evidence", "conflict", "score %"], rows, 4)
        return _table_page([summary, *notes], table, len(claims), "claims")

    def _text_at(self, *places: Record) -> str | None:
        if not (places and self.passages):
            return None
        return " … ".join(self.passages[each["passage"]][slice(*each["span"])] for each in places)


def _places(evidence: Record | None) -> list[Record]:
    """Return every place that a claim's evidence or conflict names."""
    return [evidence, *evidence.get("also", ())] if evidence else []


def prediction_records(line: Record) -> Iterator[Record]:
    """Yield a prediction as one row, in which each label's probability has a column."""
    record: dict[str, Any] = {}
    probabilities = {f"p_{label}": value for label, value in (line["probabilities"] or {}).items()}
    for key, value in line.items():
        record |= probabilities if key == "probabilities" else {f"input_{key}" if key in probabilities else key: value}
    yield record


def claim_records(line: Record) -> Iterator[Record]:
    """Yield a row for each claim in a line of `check`. An answer without a claim has one row too."""
    others = (key for key in line if key not in _ANSWER_KEYS)
    answer = {f"input_{key}" if key in _CLAIM_KEYS else key: line[key] for key in others}
    for claim in line["claims"] or [dict.fromkeys(_CLAIM_KEYS)]:
        yield answer | claim


def _pair(answer: Record) -> Sequence[Any]:
    return getattr(answer, "pair", Prediction.pair)


def _table_page(sentences: list[str], table: Table, count: int, noun: str) -> "Page":
    """Return a page with a table of the first of `count` rows, without its empty columns."""
    from nli_dist.reports.page import Page

    used = [at for at in range(len(table.header)) if any(row[at] for row in table.rows)]
    header, *rows = ([row[at] for at in used] for row in (table.header, *table.rows))
    blocks: list[Block] = [*sentences, Table(header, rows, sum(at < table.text_columns for at in used))]
    if count > len(rows):
        blocks.append(f"These are the first {len(rows)} of {count:,} {noun}. to_pandas() has them all.")
    return Page("", blocks)
