"""The flags and the printing of `nli-dist study`."""

from typing import Any

import nli_dist
from nli_dist.terminal import options
from nli_dist.terminal.display import print_json, print_report_path, print_table, progress_bar


def study(arguments: options.RecipeArguments = None, json: options.Json = False) -> None:
    """Train variants with several seeds, and make one table. The same command again resumes the study."""
    study_and_print(*options.recipe_and_overrides(arguments), json)


def study_and_print(recipe: str | dict[str, Any] | None, overrides: list[str], json: bool) -> None:
    with progress_bar() as show:
        result = nli_dist.study(recipe, overrides, on_progress=show)
    if json:
        return print_json(result.table | {"output_dir": result.output_dir})
    from nli_dist.commands.study.page import narrow_table  # This import would slow down `--help`.

    print_table(*narrow_table(result.table))
    print_report_path(result.output_dir)
