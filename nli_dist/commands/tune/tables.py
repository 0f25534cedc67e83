"""The table of a search's trials, for both the terminal and a notebook."""

from typing import TYPE_CHECKING

from nli_dist.plurals import counted
from nli_dist.reports.text import Table, percent

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick.
    from nli_dist.commands.tune.command import TuneResult


def trial_table(result: "TuneResult") -> Table:
    keys, rows = list(result.trials[0]["params"]), []
    for trial in result.trials:
        number = f"{trial['number']} *" if trial["number"] == result.best_trial else str(trial["number"])
        values = (
            f"{value:.3g}" if isinstance(value, float) else str(value) for value in map(trial["params"].get, keys)
        )
        scores = (percent(trial[key]) for key in ("accuracy", "hard_accuracy", "score"))
        rows.append([number, trial["status"], *values, *scores])
    return Table(["trial", "status", *keys, "accuracy %", "hard %", "score %"], rows, 2)


def choice_notes(result: "TuneResult") -> list[str]:
    """Say which trial is the best, and whether its lead may be chance."""
    notes = [f"The best is trial {result.best_trial}."]
    if result.within_noise:
        others = f"{'trials' if len(result.within_noise) > 1 else 'trial'} {', '.join(map(str, result.within_noise))}"
        rows = counted(result.metrics["sets"]["validation"]["n"], "validation row")
        rows = "the validation data" if "validation" in result.metrics.get("suites", {}) else rows
        notes.append(f"That choice is within noise: on {rows}, its lead over {others} may be chance.")
    return notes
