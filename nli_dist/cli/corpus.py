"""Commands that examine a corpus."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out, print_json, print_page, print_table, progress_bar
from nli_dist.cli.reading import parse_labels, reads_data
from nli_dist.reports.text import audit_grid

app = Typer()


@app.command()
@reads_data()
def audit(
    data: Annotated[str, Argument(metavar="DATA", help="A labelled set.")],
    against: Annotated[
        list[str] | None, Option(metavar="DATA", help="Another set, to check for pairs in common.")
    ] = None,
    out_dir: options.Out = "reports/audit",
    hard: Annotated[bool, Option("--hard", help="Write the hard subset, by the set's own n-gram expert.")] = False,
    expert_data: options.ExpertData = None,
    expert_model: Annotated[
        str | None, Option(metavar="MODEL", help="Write the hard subset by a hypothesis-only model.")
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
            cluster=cluster,
            keep=keep or (),
            reading=reading,
            on_progress=show,
        )
    if json:
        return print_json(result)
    out.print("\n".join(result["findings"]), end="\n\n")
    print_table(*audit_grid(result))
    if "hard" in result:
        out.print(f"\nThe {result['hard']['n']:,} hard rows are in {result['hard']['file']}.", end="")
    print_page(out_dir)
