"""The files of a run's `output_dir`. They are the same on local disk and on S3."""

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
    """JSON Lines, one record for each step."""

    file: Location

    def read(self) -> list[Record]:
        """A line that a crash cut short or garbled is left out."""
        records = []
        for line in self._content().split(b"\n")[:-1]:
            with suppress(ValueError):
                records.append(json.loads(line))
        return [record for record in records if isinstance(record, dict) and "step" in record]

    def append(self, records: Iterable[Record]) -> None:
        if self.file.is_local:
            with Path(self.file.path).open("ab") as file:
                file.write(_lines(records))
        else:  # S3 cannot append
            self.file.write(self._content() + _lines(records))

    def rewind(self, step: int) -> None:
        """Forget what came after a checkpoint, since it is about to happen again."""
        self.file.write(_lines(record for record in self.read() if record["step"] <= step))

    def _content(self) -> bytes:
        try:
            return self.file.read()
        except FileNotFoundError:
            return b""


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def refuse_strangers(root: Location, files: Iterable[Location], owner: str) -> None:
    """Refuse a folder, not yet `owner`'s, that has any of the `files` that `owner` would write."""
    if root.exists() and not root.is_folder():
        raise InputError(f"output_dir={root} is a file.")
    if taken := next((file for file in files if file.exists()), None):
        name = taken.uri.removeprefix(f"{root.uri}/")
        raise InputError(f"{root} is not {owner}'s folder, and has its own {name}. Choose another output_dir.")


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @property
    def files(self) -> list[Location]:
        """All that a run writes. `run.json` is last, so that it outlasts the others when they are moved."""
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

    @property
    def mlflow_link(self) -> Location:
        return self.root / "mlflow.json"

    @property
    def divergence(self) -> Location:
        """Says why the run diverged. While it is there, a command with other settings may start the run again."""
        return self.root / "diverged.txt"

    @property
    def config(self) -> Location:
        return self.root / "config.yaml"

    @property
    def identity(self) -> Location:
        return self.root / "run.json"

    @property
    def history(self) -> Log:
        return Log(self.root / "history.jsonl")

    @property
    def evaluations(self) -> Log:
        return Log(self.root / "evaluations.jsonl")

    @property
    def metrics(self) -> Location:
        """Written last: a run that has it is finished."""
        return self.root / "metrics.json"

    @property
    def dynamics(self) -> Location:
        return self.root / "dynamics.parquet"

    @property
    def dynamics_parts(self) -> Location:
        """What `dynamics` is made from when the run ends."""
        return self.root / "dynamics.parts"

    def copy_dynamics(self, donor: "RunFolder") -> None:
        """For a folder that takes another run's model."""
        if donor.dynamics.exists():
            self.dynamics.write(donor.dynamics.read())

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def log(self) -> Location:
        return self.root / "logs" / "ray.log"

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"
