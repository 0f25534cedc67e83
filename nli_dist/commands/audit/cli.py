"""The flags and the printing of `nli-dist audit`."""

from typing import Annotated, Any

from typer import Option

import nli_dist
from nli_dist.commands.audit.tables import label_table, slice_tables
from nli_dist.plurals import counted
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import out, print_json, print_report_path, print_summary, progress_bar


@flags.include(flags.subsets, flags.keep, flags.model_labels, flags.cluster, flags.reading)
def audit(
    data: options.LabelledSet,
    against: Annotated[
        list[str] | None, Option(metavar="DATA", help="Another set, to check for shared text and the same shortcuts.")
    ] = None,
    out_dir: options.Out = "reports/audit",
    hard: Annotated[
        bool, Option("--hard", help="Write the hard subset: the rows that an n-gram expert fails.")
    ] = False,
    expert_model: Annotated[
        str | None,
        Option(metavar="MODEL", help="Write the hard subset, with this hypothesis-only model as the expert."),
    ] = None,
    json: options.Json = False,
    **shared: Any,
) -> None:
    """Find a corpus's shortcuts. It needs no trained model."""
    with progress_bar() as show:
        result = nli_dist.audit(
            data, against=against or (), out=out_dir, hard=hard, expert_model=expert_model, on_progress=show, **shared
        )
    if json:
        return print_json(result)
    print_summary(result["findings"], [label_table(result), *slice_tables(result)])
    if subset := result.get("hard"):
        out.print(f"\nThe {counted(subset['n'], 'hard row is', 'hard rows are')} in {subset['file']}.", end="")
    print_report_path(out_dir)
    out.print("\n".join(["\nWhat to do next:", *(f"- {step}" for step in result["next"])]))
