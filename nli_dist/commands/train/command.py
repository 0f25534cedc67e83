"""`nli-dist train`."""

from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.run.tracked import TrainResult, train_tracked


def train(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> TrainResult:
    """Train one model. The same call again resumes the run, or returns its result if it has finished.

    Args:
        recipe: The path of a YAML file, or a mapping with the same settings. See `docs/configuration.md`.
        overrides: Settings that replace the recipe's: a list of `key=value`, or a mapping by dotted key. In a mapping,
            a set may be a pandas DataFrame, a `datasets.Dataset`, an Arrow table or a list of dicts, and `method.name`
            may be a subclass of `Method`.
        on_progress: It is called with a `Progress` whenever the run has got further.

    Returns:
        The run's folder, its scores, its MLflow run and its registered version.

    Example:
        >>> result = nli_dist.train("recipe.yaml", {"data.train": frame, "train.epochs": 2})
        >>> result.metrics["sets"]["validation"]["accuracy"]
    """
    config = resolve_config(recipe, overrides)
    on_progress(Progress("reading the data"))
    return train_tracked(plan_run(config), on_progress)
