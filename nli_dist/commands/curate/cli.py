"""The flags and the printing of `nli-dist curate`."""

from typing import Annotated, Any

from typer import Option

import nli_dist
from nli_dist.commands.curate.findings import before_and_after_table
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import out, print_json, print_report_path, print_summary, progress_bar


@flags.include(flags.keep, flags.model_labels, flags.cluster, flags.reading)
def curate(
    data: options.LabelledSet,
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="A run trained on this set. Its model finds doubtful labels.")
    ] = None,
    against: Annotated[list[str] | None, Option(metavar="DATA", help="Another set, to check for shared pairs.")] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            metavar="KINDS", help="What to drop besides repeats and leaks: conflicts, doubted[=0.03], z-filter[=0.2]."
        ),
    ] = None,
    out_dir: options.Out = "reports/curate",
    json: options.Json = False,
    **shared: Any,
) -> None:
    """Mark each row's faults, and write a clean copy of the set."""
    with progress_bar() as show:
        result = nli_dist.curate(
            data, run=run, against=against or (), drop=drop or (), out=out_dir, on_progress=show, **shared
        )
    if json:
        return print_json(result)
    print_summary(result["findings"], [before_and_after_table(result)])
    clean_file = result["clean"]["file"]
    out.print(f"\nThe clean set is {clean_file}, and each row's marks are in rows.jsonl beside it.", end="")
    print_report_path(out_dir)
