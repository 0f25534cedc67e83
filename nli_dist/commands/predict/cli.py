"""The flags and the printing of `nli-dist predict`."""

import sys
from contextlib import closing, redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option

import nli_dist
from nli_dist.reports.text import json_text
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import out


@flags.include(
    flags.debias,
    flags.keep,
    flags.model_labels,
    flags.inference,
    flags.cluster,
    flags.reading,
    without=["label_column", "labels"],
)
def predict(
    model: options.Model,
    data: Annotated[str, Argument(metavar="DATA", help="The pairs. They need no labels.")],
    min_confidence: Annotated[
        float | None, Option(metavar="P", help="Below this probability, the label is null.")
    ] = None,
    on_error: Annotated[
        str,
        Option(metavar="raise|report", help="With `report`, a pair that cannot be scored gets a line with its error."),
    ] = "raise",
    **shared: Any,
) -> None:
    """Label pairs, and print them as JSON Lines in input order."""
    lines = nli_dist.predict(model, data, min_confidence=min_confidence, on_error=on_error, **shared)
    with closing(lines), redirect_stdout(sys.stderr):  # Anything that Ray prints must stay out of the JSON Lines.
        for line in lines:
            out.file.write(json_text(line) + "\n")
