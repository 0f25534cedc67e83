"""The flags and the printing of `nli-dist demo`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

import nli_dist
from nli_dist.reports.text import debias_text, percent
from nli_dist.terminal import options
from nli_dist.terminal.display import out, print_json, print_report_path, print_table, progress_bar


def demo(
    overrides: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings for all runs.")] = None,
    data: Annotated[
        str | None, Option(help="`snli`, or a folder with train, dev and test files. Default: a generated corpus.")
    ] = None,
    out_dir: Annotated[str | None, Option("--out", metavar="DIR", help="Where the runs go. Default: in runs/.")] = None,
    json: options.Json = False,
) -> None:
    """Train the baseline and both debiasing models with BERT-tiny, and compare them."""
    with progress_bar() as show:
        result = nli_dist.demo(data, out_dir, overrides or (), on_progress=show)
    if json:
        return print_json(asdict(result))
    names, rows = list(result.runs["baseline"].metrics["sets"]), []
    for method, run in result.runs.items():
        accuracies = (percent(run.metrics["sets"][name]["accuracy"]) for name in names)
        rows.append([method, debias_text(run.metrics["debias"]), *accuracies])
    print_table(["method", "debiasing", *(f"{name} %" for name in names)], rows, text_columns=2)
    if result.generated:
        out.print("\nThe corpus is generated. In `misleading`, its planted shortcut points to a wrong label.")
    out.print(f"The runs are in {result.output_dir}, and in `mlflow ui`.")
    if result.comparison:
        print_report_path(result.output_dir)
