"""Commands that train."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out, print_json, print_page, print_scores, print_table, progress_bar
from nli_dist.plurals import counted
from nli_dist.reports.text import debias_text, narrow_study_grid, percent, trials_grid

if TYPE_CHECKING:
    from nli_dist.commands.train import TrainResult
    from nli_dist.commands.tune.command import TuneResult
    from nli_dist.config.recipes import Recipe

app = Typer()


@app.command()
def demo(
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings for all three runs.")
    ] = None,
    data: Annotated[
        str | None, Option(help="`snli`, or a folder with train, dev and test files. Default: a generated corpus.")
    ] = None,
    out_dir: Annotated[
        str | None, Option("--out", metavar="DIR", help="Where the runs go. Default: under runs/.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Train the baseline and both debiasing models with BERT-tiny, and compare them."""
    from nli_dist.evaluation.debias import Debias

    with progress_bar() as show:
        result = nli_dist.demo(data, out_dir, overrides or (), on_progress=show)
    if json:
        return print_json(asdict(result))
    names = list(result.runs["baseline"].metrics["sets"])
    rows = [
        [
            method,
            debias_text(Debias(**run.metrics["debias"])),
            *(percent(run.metrics["sets"][name]["accuracy"]) for name in names),
        ]
        for method, run in result.runs.items()
    ]
    print_table(["method", "debiasing", *(f"{name} %" for name in names)], rows, text_columns=2)
    if result.generated:
        out.print("\nThe corpus is generated. In `misleading`, its planted shortcut points to a wrong label.")
    out.print(f"The runs are in {result.output_dir}, and in `mlflow ui`.")
    if result.comparison:
        print_page(result.output_dir)


@app.command()
def train(words: options.Words = None, json: options.Json = False) -> None:
    """Train one model. The same command again resumes it, or does nothing if it has finished."""
    _train(*options.recipe_and_overrides(words), json)


def _train(recipe: "Recipe", overrides: list[str], json: bool) -> None:
    with progress_bar() as show:
        result = nli_dist.train(recipe, overrides, on_progress=show)
    metrics = result.metrics
    if json:
        return print_json(metrics | {key: value for key, value in asdict(result).items() if key != "metrics"})
    speed = f", {metrics['pairs_per_second']:,.0f} pairs/s" if metrics["pairs_per_second"] else ""
    print_scores(metrics, f"{counted(metrics['steps'], 'step')} (best at {metrics['best_step']:,}){speed}. ")
    _print_whereabouts(result)


@app.command()
def tune(words: options.Words = None, json: options.Json = False) -> None:
    """Search for the best settings. The same command again resumes the search."""
    _tune(*options.recipe_and_overrides(words), json)


def _tune(recipe: "Recipe", overrides: list[str], json: bool) -> None:
    with progress_bar() as show:
        result = nli_dist.tune(recipe, overrides, on_progress=show)
    if json:
        return print_json(asdict(result))
    print_table(*trials_grid(result.trials, result.best_trial))
    out.print(f"\nThe best is trial {result.best_trial}.")
    if result.within_noise:
        others = f"{'trials' if len(result.within_noise) > 1 else 'trial'} {', '.join(map(str, result.within_noise))}"
        rows = counted(result.metrics["sets"]["validation"]["n"], "validation row")
        out.print(f"That choice is within noise: on {rows}, its lead over {others} may be chance.")
    out.print()
    print_scores(result.metrics)
    out.print(f"\nIts settings are in {result.output_dir}/best.yaml, and the plots in {result.output_dir}/plots.")
    _print_whereabouts(result)


@app.command()
def study(words: options.Words = None, json: options.Json = False) -> None:
    """Train variants with several seeds, and make one table. The same command again resumes the study."""
    _study(*options.recipe_and_overrides(words), json)


def _study(recipe: "Recipe", overrides: list[str], json: bool) -> None:
    with progress_bar() as show:
        result = nli_dist.study(recipe, overrides, on_progress=show)
    if json:
        return print_json(result.table | {"output_dir": result.output_dir})
    print_table(*narrow_study_grid(result.table))
    print_page(result.output_dir)


def _print_whereabouts(result: "TrainResult | TuneResult") -> None:
    out.print(f"The model is in {result.output_dir}/model. MLflow run: {result.mlflow_run_id}.")
    if result.registered_version is not None:
        out.print(
            f"It is registered as version {result.registered_version}. `nli-dist promote` can make it the champion."
        )


RUNNERS = {"train": _train, "tune": _tune, "study": _study}
"""The commands that can be submitted."""
