"""The flags and the printing of `nli-dist tune`."""

from dataclasses import asdict
from typing import Any

import nli_dist
from nli_dist.commands.tune.tables import choice_notes, trial_table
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
    print_table(*trial_table(result))
    out.print("\n".join(["", *choice_notes(result), ""]))
    print_scores(result.metrics)
    out.print(f"\nIts settings are in {result.output_dir}/best.yaml, and the plots in {result.output_dir}/plots.")
    print_model_location(result.output_dir, result.mlflow_run_id, result.registered_version)
