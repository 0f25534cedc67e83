"""`nli-dist cache` shows and clears the cache of prepared data."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from nli_dist.terminal import options
from nli_dist.terminal.display import out, print_json, print_table

if TYPE_CHECKING:
    from nli_dist.io.cache import Cache

app = Typer(no_args_is_help=True, help="Show or clear the cache of prepared data.")

Folder = Annotated[str | None, Option("--dir", metavar="DIR", help="A run's data.cache_dir, if it set one.")]


@app.command("list")
def list_entries(folder: Folder = None, json: options.Json = False) -> None:
    """Show what the cache holds, and its size."""
    cache = _open(folder)
    entries, records = cache.entries(), list[dict[str, Any]]()
    sources = {entry.folder.name: entry.manifest.get("source") for entry in entries if entry.manifest}
    for entry in entries:
        data = sources.get(entry.manifest.get("rows", entry.folder.name)) if entry.manifest else "unfinished"
        records.append({"data": data, "kind": entry.kind, "id": entry.folder.name, "bytes": entry.size})
    records.sort(key=lambda record: str(record["data"]))
    total = sum(entry.size for entry in entries)
    if json:
        return print_json({"folder": str(cache.root), "bytes": total, "entries": records})
    if rows := [[r["data"] or "unknown", r["kind"], r["id"], _megabytes(r["bytes"])] for r in records]:
        print_table(["data", "kind", "entry", "size"], rows, text_columns=3)
    out.print(f"{cache.root} holds {_megabytes(total)}.")


@app.command()
def clear(folder: Folder = None) -> None:
    """Delete the cache's entries. Later commands make them again, but a run that is in progress fails."""
    from nli_dist.io.private_folders import TEMPORARY  # This import would slow down `--help`.

    cache = _open(folder)
    entries = cache.entries()
    for entry in entries:
        entry.delete()
    if not cache.root.is_local:  # On a local disk, every command already removes what a killed command left behind.
        for child in cache.root.children():
            if child.name.startswith(TEMPORARY):
                child.delete()
    out.print(f"Freed {_megabytes(sum(entry.size for entry in entries))} in {cache.root}.")


def _open(folder: str | None) -> "Cache":
    from nli_dist.io.cache import Cache  # This import would slow down `--help`.

    return Cache.at(folder)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
