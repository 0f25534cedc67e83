"""The flags and the printing of `nli-dist train`."""

from dataclasses import asdict
from typing import Any

import nli_dist
from nli_dist.plurals import counted
from nli_dist.terminal import options
from nli_dist.terminal.display import print_json, print_model_location, print_scores, progress_bar


def train(arguments: options.RecipeArguments = None, json: options.Json = False) -> None:
    """Train one model. The same command again resumes it, or does nothing if it has finished."""
    train_and_print(*options.recipe_and_overrides(arguments), json)


def train_and_print(recipe: str | dict[str, Any] | None, overrides: list[str], json: bool) -> None:
    with progress_bar() as show:
        result = nli_dist.train(recipe, overrides, on_progress=show)
    metrics = result.metrics
    if json:
        return print_json(metrics | {key: value for key, value in asdict(result).items() if key != "metrics"})
    speed = f", {metrics['pairs_per_second']:,.0f} pairs/s" if metrics["pairs_per_second"] else ""
    averaged = metrics.get("averaged_steps")
    saved = (
        f"the mean of {len(averaged)}, from step {averaged[0]:,}" if averaged else f"best at {metrics['best_step']:,}"
    )
    print_scores(metrics, f"{counted(metrics['steps'], 'step')} ({saved}){speed}. ")
    print_model_location(result.output_dir, result.mlflow_run_id, result.registered_version)
