"""The flags and the printing of `nli-dist compare`."""

from typing import Annotated, Any

from typer import Argument, Option

import nli_dist
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import out, print_json, print_report_path, print_summary, progress_bar


@flags.include(flags.suites, flags.subsets, flags.keep, flags.model_labels, flags.inference, flags.reading)
def compare(
    models: Annotated[list[str], Argument(metavar="MODEL MODEL...", help="The others are compared with the first.")],
    on: Annotated[list[str] | None, Option(metavar="DATA", help="A labelled set. NAME=DATA names it.")] = None,
    out_dir: options.Out = "reports/compare",
    json: options.Json = False,
    **shared: Any,
) -> None:
    """Compare models on the same rows."""
    from nli_dist.commands.compare.page import tables_and_notes  # This import would slow down `--help`.

    with progress_bar() as show:
        result = nli_dist.compare(models, on, out=out_dir, on_progress=show, **shared)
    if json:
        return print_json(result)
    tables, notes = tables_and_notes(result)
    print_summary(result["findings"], tables)
    for note in notes:
        out.print(note)
    print_report_path(out_dir)
