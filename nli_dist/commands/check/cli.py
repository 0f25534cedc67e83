"""The flags and the printing of `nli-dist check`."""

from contextlib import closing
from typing import Annotated, Any

from typer import Argument, Option

import nli_dist
from nli_dist.reports.text import json_text
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import out


@flags.include(
    flags.keep,
    flags.model_labels,
    flags.inference,
    flags.reading,
    without=["label_column", "labels", "group_column", "long", "window_label"],
)
def check(
    model: options.Model,
    data: Annotated[str, Argument(metavar="DATA", help="The columns `answer` and `passages`, or those of a pair.")],
    min_precision: Annotated[
        float | None, Option(metavar="P", help="The precision that `supported` must have had on validation data.")
    ] = None,
    **shared: Any,
) -> None:
    """Check each sentence of some answers against their passages, and print JSON Lines in input order."""
    with closing(nli_dist.check(model, data, min_precision=min_precision, **shared)) as lines:
        for line in lines:
            out.file.write(json_text(line) + "\n")
