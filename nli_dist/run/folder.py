"""The files of a run's `output_dir`. They are the same on a local disk and in a bucket."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nli_dist.errors import InputError
from nli_dist.io.storage import Location

Record = dict[str, Any]


@dataclass(frozen=True)
class Log:
    """A JSON Lines file, such as `history.jsonl`, in which each record belongs to one step."""

    file: Location

    def read(self) -> list[Record]:
        """Return the records. A line that a crash cut short or garbled is left out."""
        records = []
        for line in self._content().split(b"\n")[:-1]:
            with suppress(ValueError):
                records.append(json.loads(line))
        return [record for record in records if isinstance(record, dict) and "step" in record]

    def append(self, records: Iterable[Record]) -> None:
        if self.file.is_local:
            with Path(self.file.path).open("ab") as file:
                file.write(_lines(records))
        else:  # A bucket cannot append to a file.
            self.file.write(self._content() + _lines(records))

    def rewind(self, step: int) -> None:
        """Remove the records after a checkpoint's step, since a resumed run writes them again."""
        self.file.write(_lines(record for record in self.read() if record["step"] <= step))

    def _content(self) -> bytes:
        try:
            return self.file.read()
        except FileNotFoundError:
            return b""


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def refuse_foreign_files(root: Location, files: Iterable[Location], owner: str) -> None:
    """Refuse a folder that already has one of the files that a new `owner`, such as "a run", would write there."""
    if root.exists() and not root.is_folder():
        raise InputError(f"output_dir={root} is a file.")
    if taken := next((file for file in files if file.exists()), None):
        name = taken.uri.removeprefix(f"{root.uri}/")
        raise InputError(f"{root} is not {owner}'s folder, and has its own {name}. Choose another output_dir.")


@dataclass(frozen=True)
class _File:
    """An attribute of `RunFolder` that gives the location of the file or folder with this name."""

    name: str

    def __get__(self, folder: "RunFolder", owner: type) -> Location:
        return folder.root / self.name


@dataclass(frozen=True)
class RunFolder:
    root: Location

    config = _File("config.yaml")
    identity = _File("run.json")
    model = _File("model")
    checkpoints = _File("checkpoints")
    report = _File("report.html")
    log = _File("logs/ray.log")
    mlflow_link = _File("mlflow.json")
    metrics = _File("metrics.json")
    """The final scores. They are written last, so a run that has them is finished."""
    divergence = _File("diverged.txt")
    """The reason why the run diverged. While it exists, a command with other settings may start the run again."""
    dynamics = _File("dynamics.parquet")
    dynamics_parts = _File("dynamics.parts")
    """The folder of the files that `dynamics` is made from when the run ends."""

    @property
    def history(self) -> Log:
        return Log(self.root / "history.jsonl")

    @property
    def evaluations(self) -> Log:
        return Log(self.root / "evaluations.jsonl")

    @property
    def files(self) -> list[Location]:
        """Everything that a run writes. `run.json` is last, so that it is the last to go when they are moved."""
        return [
            *(self.model, self.metrics, self.report, self.checkpoints, self.history.file, self.evaluations.file),
            *(self.log, self.mlflow_link, self.divergence, self.dynamics, self.dynamics_parts),
            *(self.config, self.identity),
        ]

    @property
    def has_steps(self) -> bool:
        return bool(self.history.read() or self.checkpoints.children())

    def set_aside(self, target: Location) -> None:
        """Move the run's files, and no others, to another folder."""
        for file in filter(Location.exists, self.files):
            file.move_to(target / file.uri.removeprefix(f"{self.root.uri}/"))

    def copy_dynamics(self, source: "RunFolder") -> None:
        """Copy the training dynamics of the run whose model this run reuses, if it has any."""
        if source.dynamics.exists():
            self.dynamics.write(source.dynamics.read())
