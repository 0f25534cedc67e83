"""Commands that examine a corpus."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out, print_findings, print_json, print_page, print_table, progress_bar
from nli_dist.cli.reading_flags import parse_labels, reads_data
from nli_dist.plurals import counted
from nli_dist.reports.text import audit_grid, audit_slice_grids, curation_grid

app = Typer()

Data = Annotated[str, Argument(metavar="DATA", help="A labelled set.")]
Against = Annotated[list[str] | None, Option(metavar="DATA", help="Another set, to check for pairs in common.")]


@app.command()
@reads_data()
def audit(
    data: Data,
    against: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="Another set: what it shares, and whether the shortcuts work on it."),
    ] = None,
    out_dir: options.Out = "reports/audit",
    hard: Annotated[bool, Option("--hard", help="Write the hard subset, by the set's own n-gram expert.")] = False,
    expert_data: options.ExpertData = None,
    expert_model: Annotated[
        str | None, Option(metavar="MODEL", help="Write the hard subset by a hypothesis-only model.")
    ] = None,
    slices: Annotated[
        list[str] | None, Option("--slice", metavar="COLUMN", help="Also audit each value of this column.")
    ] = None,
    keep: options.Keep = None,
    model_labels: options.ModelLabels = None,
    cluster: options.Cluster = False,
    json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Find a corpus's shortcuts. It needs no trained model."""
    with progress_bar() as show:
        result = nli_dist.audit(
            data,
            against=against or (),
            out=out_dir,
            hard=hard,
            expert_data=expert_data,
            expert_model=expert_model,
            model_labels=parse_labels(model_labels, "--model-labels"),
            slices=slices or (),
            cluster=cluster,
            keep=keep or (),
            reading=reading,
            on_progress=show,
        )
    if json:
        return print_json(result)
    print_findings(result["findings"])
    print_table(*audit_grid(result))
    for grid in audit_slice_grids(result):
        out.print()
        print_table(*grid)
    if "hard" in result:
        out.print(
            f"\nThe {counted(result['hard']['n'], 'hard row is', 'hard rows are')} in {result['hard']['file']}.", end=""
        )
    print_page(out_dir)
    out.print("\n".join(["\nWhat to do next:", *(f"- {step}" for step in result["next"])]))


@app.command()
@reads_data()
def curate(
    data: Data,
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="A run on this set, whose model doubts labels.")
    ] = None,
    against: Against = None,
    drop: Annotated[
        list[str] | None,
        Option(metavar="KINDS", help="Besides repeats and leaks: conflicts, doubted[=0.03], z-filter[=0.2]."),
    ] = None,
    out_dir: options.Out = "reports/curate",
    keep: options.Keep = None,
    model_labels: options.ModelLabels = None,
    cluster: options.Cluster = False,
    json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Mark each row's faults, and write a clean copy of the set."""
    with progress_bar() as show:
        result = nli_dist.curate(
            data,
            run=run,
            against=against or (),
            drop=drop or (),
            out=out_dir,
            model_labels=parse_labels(model_labels, "--model-labels"),
            cluster=cluster,
            keep=keep or (),
            reading=reading,
            on_progress=show,
        )
    if json:
        return print_json(result)
    print_findings(result["findings"])
    print_table(*curation_grid(result))
    out.print(
        f"\nThe clean set is {result['clean']['file']}, and each row's marks are in rows.jsonl beside it.", end=""
    )
    print_page(out_dir)
