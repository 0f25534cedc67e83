"""The findings of `curate` and its table, for both the terminal and the page."""

from collections.abc import Mapping
from typing import Any

from nli_dist.plurals import counted
from nli_dist.reports.text import Table, checked_artifacts, column_titles, percent

_DROPPED = {
    "leak": ("leak", None),
    "repeat": ("repeat", None),
    "conflict": ("conflicting row", None),
    "doubted": ("doubted row", None),
    "z-filter": ("row by z-filtering", "rows by z-filtering"),
}


def findings(result: Mapping[str, Any]) -> list[str]:
    flagged, against = result["flagged"], " or ".join(map(str, result["against"]))
    facts = [
        f"{counted(flagged['repeat'], 'repeats', 'repeat')} an earlier row",
        f"{counted(flagged['conflict'], 'has', 'have')} a pair that also occurs with another label",
    ]
    if against:
        facts.append(f"{counted(flagged['leak'], 'is', 'are')} in {against} too")
    sentences = [f"Of {counted(result['n'], 'labelled row')}, {', '.join(facts[:-1])}, and {facts[-1]}."]
    if "doubted" in flagged:
        rows = counted(flagged["doubted"], "row")
        sentences.append(f"The run's model gives the label of {rows} a probability under 10%.")
    if unreadable := result.get("unreadable"):
        rows = counted(unreadable, "row")
        sentences.append(
            f"It does not judge {rows} that are too long, or in whose premise or hypothesis its tokenizer knows no word."
        )
    dropped = [
        f"{counted(d['n'], *_DROPPED[why])} ({d['share']:.1%})" for why, d in result["dropped"].items() if d["n"]
    ]
    sentences.append(f"Dropped: {', '.join(dropped)}. Kept: {result['kept']:,}." if dropped else "No row is dropped.")
    if others := result["skipped"] + result["bad_rows"]:
        rows = counted(others, "unlabelled or bad row stays", "unlabelled or bad rows stay")
        sentences.append(f"{rows} in the clean file, unmarked.")
    return sentences


def before_and_after_table(result: Mapping[str, Any]) -> Table:
    """Return the main figures of the audit, before and after the rows were dropped."""
    before = result["before"]
    titles = column_titles(before["columns"])

    def figures(audit: Mapping[str, Any]) -> dict[str, str]:
        cells = {"labelled rows": f"{audit['n']:,}"}
        cells |= {f"% {label}": percent(count["share"]) for label, count in audit["labels"].items()}
        for text in ("hypothesis", "premise"):
            cells[f"accuracy from the {titles[text]} alone, %"] = percent((audit[f"{text}_only"] or {}).get("accuracy"))
        for name, artifact in checked_artifacts(before).items():
            if artifact["significant"]:
                share = (audit["artifacts"][name]["labels"] or {}).get(artifact["leans_to"])
                cells[f"% {artifact['leans_to']} among rows with the {name} artifact"] = percent(share)
        cells["rows that repeat an earlier pair"] = f"{audit['duplicates']['n']:,}"
        return cells | {"pairs with conflicting labels": f"{audit['conflicts']['n']:,}"}

    after = figures(result["after"]) if result["after"] else {}
    return Table(["", "before", "after"], [[key, cell, after.get(key, "–")] for key, cell in figures(before).items()])
