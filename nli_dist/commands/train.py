"""`nli-dist train`."""

from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.run.execute import TrainResult, run_plan
from nli_dist.run.plan import plan_run
from nli_dist.run.settings import resolve_config


def train(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> TrainResult:
    """Train one model, resume it, or return its result if it has finished.

    `recipe` is a YAML file or a mapping. `overrides` is a list of `key=value`, or a mapping by dotted key. In a
    mapping, a set may be a pandas DataFrame, a `datasets.Dataset`, an Arrow table or a list of dicts, and `method.name`
    may be a subclass of `Method`.
    """
    config = resolve_config(recipe, overrides)
    on_progress(Progress("reading the data"))
    return run_plan(plan_run(config), on_progress)
