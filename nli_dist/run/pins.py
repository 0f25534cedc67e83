"""The choices that a run makes when it begins and keeps when it is resumed, although its recipe does not state them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nli_dist.config.schema import Config
from nli_dist.run.fingerprints import COMMIT, INNER_PRECISION, with_prefix
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import record_if_begun


@dataclass(frozen=True)
class Pins:
    commits: Mapping[str, str] = field(default_factory=dict)
    """The commit of each Hub model, by the model's name."""
    precision: str | None = None
    """The precision in which teachers and shallow experts are trained, even if the run resumes in another."""

    @staticmethod
    def recorded_in(fingerprints: Mapping[str, str]) -> "Pins":
        return Pins(with_prefix(COMMIT, fingerprints), fingerprints.get(INNER_PRECISION))

    @staticmethod
    def of_run(folder: RunFolder) -> "Pins":
        """Return the Hub commits and the inner runs' precision that the folder's run fixed when it began, if it has."""
        record = record_if_begun(folder)
        if record is None:
            return Pins()
        last_used = Pins(precision=Config.parse(record.config).scale.precision)  # Earlier releases recorded no pins.
        return Pins.recorded_in(record.fingerprints or {}).with_defaults(last_used)

    def with_defaults(self, defaults: "Pins") -> "Pins":
        """Return these pins, with any that they lack taken from `defaults`."""
        return Pins({**defaults.commits, **self.commits}, self.precision or defaults.precision)
