"""The tables of an audit that are printed in the terminal."""

from collections.abc import Mapping
from typing import Any

from nli_dist.reports.text import Table, checked_artifacts, column_titles, percent


def label_table(audit: Mapping[str, Any]) -> Table:
    rows = []
    for label, count in audit["labels"].items():
        words = ", ".join(cue["word"] for cue in audit["words"][label][:6])
        rows.append([label, words or "–", f"{count['n']:,}", percent(count["share"])])
    return Table(["label", "give-away words", "rows", "%"], rows, 2)


def slice_tables(audit: Mapping[str, Any]) -> list[Table]:
    """Return a table for each slice column, with the labels, artifacts and hypothesis-only accuracy of each value."""
    tables, artifacts = [], checked_artifacts(audit)
    header = [f"% {name}" for name in (*audit["labels"], *artifacts)]
    header.append(f"{column_titles(audit['columns'])['hypothesis']} only %")
    for column, values in audit["slices"].items():
        rows = []
        for value, part in values.items():
            shares = [*part["labels"].values(), *(part["artifacts"][name] for name in artifacts)]
            accuracy = f"{percent(part['hypothesis_only']['accuracy'])} ({part['hypothesis_only']['n']:,})"
            rows.append([value, f"{part['n']:,}", *map(percent, shares), accuracy])
        tables.append(Table([column, "rows", *header], rows))
    return tables
