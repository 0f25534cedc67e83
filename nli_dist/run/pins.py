"""What a run settles when it begins, and keeps when it is resumed, though its recipe does not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nli_dist.config.schema import Config
from nli_dist.run.fingerprints import COMMIT, INNER_PRECISION, with_prefix
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import begun_record


@dataclass(frozen=True)
class Pins:
    commits: Mapping[str, str] = field(default_factory=dict)
    """The commit of each Hub model, by its name."""
    precision: str | None = None
    """The precision of the teachers and shallow experts that the run trains. A resume in another still has these."""

    @staticmethod
    def recorded_in(fingerprints: Mapping[str, str]) -> "Pins":
        return Pins(with_prefix(COMMIT, fingerprints), fingerprints.get(INNER_PRECISION))

    @staticmethod
    def of_run(folder: RunFolder) -> "Pins":
        """There are none until the run has begun."""
        record = begun_record(folder)
        if record is None:
            return Pins()
        last_used = Pins(precision=Config.parse(record.config).scale.precision)  # earlier releases recorded no pins
        return Pins.recorded_in(record.fingerprints or {}).over(last_used)

    def over(self, other: "Pins") -> "Pins":
        """These pins, and those of `other` where these say nothing."""
        return Pins({**other.commits, **self.commits}, self.precision or other.precision)
