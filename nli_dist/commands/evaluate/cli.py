"""The flags and the printing of `nli-dist evaluate`."""

from typing import Annotated, Any

from typer import Argument, Option

import nli_dist
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import print_json, print_report_path, print_scores, progress_bar


@flags.include(
    flags.suites, flags.debias, flags.subsets, flags.keep, flags.model_labels, flags.inference, flags.reading
)
def evaluate(
    model: options.Model,
    data: Annotated[
        list[str] | None, Argument(metavar="[DATA]...", help="Labelled sets. NAME=DATA names one.", show_default=False)
    ] = None,
    out_dir: options.Out = "reports/evaluate",
    stress_rows: Annotated[int, Option(help="How many rows of each set the stress tests use. 0 skips them.")] = 1000,
    json: options.Json = False,
    **shared: Any,
) -> None:
    """Score one model, and report the shortcuts that it uses."""
    with progress_bar() as show:
        result = nli_dist.evaluate(model, data, out=out_dir, stress_rows=stress_rows, on_progress=show, **shared)
    if json:
        return print_json(result)
    print_scores(result, with_model_notes=True)
    print_report_path(out_dir)
