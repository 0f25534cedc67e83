"""Commands that show and clear the cache of prepared data."""

from typing import Annotated

from typer import Option, Typer

from nli_dist.cli import options
from nli_dist.cli.display import out, print_json, print_table

app = Typer(no_args_is_help=True, help="Show or clear the cache of prepared data.")

Folder = Annotated[str | None, Option("--dir", metavar="DIR", help="A run's data.cache_dir, if it set one.")]


@app.command("list")
def list_entries(folder: Folder = None, json: options.Json = False) -> None:
    """Show what the cache holds, and its size."""
    from nli_dist.commands.cache import describe_cache

    found = describe_cache(folder)
    if json:
        return print_json(found)
    if rows := [[e["data"] or "unknown", e["kind"], e["id"], _megabytes(e["bytes"])] for e in found["entries"]]:
        print_table(["data", "kind", "entry", "size"], rows, 3)
    out.print(f"{found['folder']} holds {_megabytes(found['bytes'])}.")


@app.command()
def clear(folder: Folder = None) -> None:
    """Delete the cache's entries. Later commands make them again, but a run that is going fails."""
    from nli_dist.commands.cache import clear_cache

    found = clear_cache(folder)
    out.print(f"Freed {_megabytes(found['bytes'])} in {found['folder']}.")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
