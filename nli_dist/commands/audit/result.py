"""The result of `nli_dist.audit`."""

from collections.abc import Iterator
from typing import Any

from nli_dist.commands.audit.page import audit_page
from nli_dist.evaluation.partial_input import TEXTS
from nli_dist.reports.page import Page
from nli_dist.reports.results import Record, Report
from nli_dist.reports.text import checked_artifacts

_COLUMNS = ("kind", "shortcut", "label", "n", "accuracy", "floor", "significant")


class AuditResult(Report):
    """The content of `audit.json`. Its DataFrame has a row for each shortcut, with the accuracy of following it."""

    def _page(self) -> Page:
        return audit_page(self.title, self)

    def _records(self) -> Iterator[Record]:
        shares = {label: part["share"] for label, part in self["labels"].items()}
        rows: list[tuple[Any, ...]] = [
            ("one text", text, None, scores["n"], scores["accuracy"], scores["majority"], scores["significant"])
            for text in TEXTS
            if (scores := self[f"{text}_only"])
        ]
        for name, part in checked_artifacts(self).items():
            label = part["leans_to"]
            accuracy = (part["labels"] or {}).get(label)
            rows.append(("artifact", name, label, part["n"], accuracy, shares.get(label), part["significant"]))
        for label, cues in self["words"].items():
            rows += [("word", c["word"], label, c["total"], c["count"] / c["total"], shares[label], True) for c in cues]
        return (dict(zip(_COLUMNS, row, strict=True)) for row in rows)
