"""The flags and the printing of `nli-dist tune`."""

from dataclasses import asdict
from typing import Any

import nli_dist
from nli_dist.plurals import counted
from nli_dist.reports.text import percent
from nli_dist.terminal import options
from nli_dist.terminal.display import out, print_json, print_model_location, print_scores, print_table, progress_bar


def tune(arguments: options.RecipeArguments = None, json: options.Json = False) -> None:
    """Search for the best settings. The same command again resumes the search."""
    tune_and_print(*options.recipe_and_overrides(arguments), json)


def tune_and_print(recipe: str | dict[str, Any] | None, overrides: list[str], json: bool) -> None:
    with progress_bar() as show:
        result = nli_dist.tune(recipe, overrides, on_progress=show)
    if json:
        return print_json(asdict(result))
    _print_trials(result.trials, result.best_trial)
    out.print(f"\nThe best is trial {result.best_trial}.")
    if result.within_noise:
        others = f"{'trials' if len(result.within_noise) > 1 else 'trial'} {', '.join(map(str, result.within_noise))}"
        rows = counted(result.metrics["sets"]["validation"]["n"], "validation row")
        rows = "the validation data" if "validation" in result.metrics.get("suites", {}) else rows
        out.print(f"That choice is within noise: on {rows}, its lead over {others} may be chance.")
    out.print()
    print_scores(result.metrics)
    out.print(f"\nIts settings are in {result.output_dir}/best.yaml, and the plots in {result.output_dir}/plots.")
    print_model_location(result.output_dir, result.mlflow_run_id, result.registered_version)


def _print_trials(trials: list[dict[str, Any]], best: int) -> None:
    keys, rows = list(trials[0]["params"]), []
    for trial in trials:
        number = f"{best} *" if trial["number"] == best else str(trial["number"])
        values = (
            f"{value:.3g}" if isinstance(value, float) else str(value) for value in map(trial["params"].get, keys)
        )
        scores = (percent(trial[key]) for key in ("accuracy", "hard_accuracy", "score"))
        rows.append([number, trial["status"], *values, *scores])
    print_table(["trial", "status", *keys, "accuracy %", "hard %", "score %"], rows, text_columns=2)
