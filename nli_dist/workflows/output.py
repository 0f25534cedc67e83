"""The folder that a command's page and files go to. Without one, nothing is written or drawn."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nli_dist.errors import InputError
from nli_dist.reports.page import Page
from nli_dist.storage import Location
from nli_dist.training.folder import RunFolder

PAGE = "report.html"


@dataclass(frozen=True)
class Output:
    folder: Location | None

    @staticmethod
    def at(out: str | os.PathLike[str] | None) -> "Output":
        folder = None if out is None else Location.of(out)
        if (
            folder is not None
            and folder.exists()
            and (not folder.is_folder() or RunFolder(folder).history.file.exists())
        ):
            raise InputError(f"{folder} is a file or a run's folder. Choose another --out.")
        return Output(folder)

    @contextmanager
    def lines(self, name: str) -> Iterator[Callable[[Iterable[Any]], object]]:
        """Gives a function that adds records to a JSON Lines file."""
        if self.folder is None:
            yield lambda records: None
            return
        with (self.folder / name).writer() as file:
            yield lambda records: file.write(
                "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
            )

    def finish(self, name: str, result: Any, page: Callable[[], Page]) -> None:
        if self.folder is not None:
            (self.folder / name).write_json(result)
            (self.folder / PAGE).write(page().html())
