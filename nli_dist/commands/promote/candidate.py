"""The version that is to be promoted, and the rows that it was trained on. It must not be tested on those rows."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from nli_dist.commands.promote.gate import Check
from nli_dist.config.plain_yaml import from_yaml
from nli_dist.config.schema import Config
from nli_dist.data.groups import Groups
from nli_dist.data.overlap import MAX_SEEN_SHARE
from nli_dist.data.rows import Rows, write_rows
from nli_dist.data.seen_pairs import SeenPairs
from nli_dist.errors import NliDistError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import load_saved
from nli_dist.io.cache import Cache, digest
from nli_dist.io.storage import Location
from nli_dist.plurals import counted
from nli_dist.run.sets import SetReader, find_sources
from nli_dist.tracking.registry import RegisteredModel, download

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class Candidate:
    model: Classifier
    seen: SeenPairs | None
    """These are its training pairs. They are None if its format does not store them and its training files are gone."""
    training_fingerprint: str | None

    @staticmethod
    def load(registered: RegisteredModel, version: int) -> "Candidate":
        with download(registered.uri(version)) as folder:
            model, seen = load_saved(folder), SeenPairs.stored_in(folder)
        fingerprint = registered.tags(version).get("fingerprint.train")
        return Candidate(model, seen or _from_training_files(registered, version), fingerprint)

    def unseen(self, name: str, rows: Rows) -> tuple[Rows | None, list[Check]]:
        """Return the rows that the candidate was not trained on, and a check that reports any overlap.

        The rows are None if the overlap is so large that the set cannot be used.
        """
        if self.seen is None:
            count = len(rows) if rows.fingerprint == self.training_fingerprint else 0
        else:
            count = sum(int(self.seen.has(table).sum()) for table in rows.shards)
        if not count:
            return rows, []
        few = count <= MAX_SEEN_SHARE * len(rows)
        evidence = f"it was trained on {count:,} of the {counted(len(rows), 'row')}"
        evidence += ", which are left out" if few else ", so this set cannot judge it"
        check = Check(f"{name}: new to the candidate", few, evidence, {"seen": count, "n": len(rows)})
        return _without(rows, self.seen) if few and self.seen else None, [check]


def _without(rows: Rows, seen: SeenPairs) -> Rows:
    def build(folder: Location) -> dict[str, Any]:
        tables = map(Groups.of([rows]).with_keys, rows.shards)
        return {"source": "its unseen rows", **write_rows(folder, (table.filter(~seen.has(table)) for table in tables))}

    left_out = [seen.has(table).nonzero()[0].tolist() for table in rows.shards]
    kept = Rows.of(*Cache.at().entry("rows", (rows.key, "unseen", digest(left_out)), build), rows.fingerprint)
    return replace(rows, shards=kept.shards, label_counts=kept.label_counts)


def _from_training_files(registered: RegisteredModel, version: int) -> SeenPairs | None:
    """Read the training pairs from the files that the version's run names. Models before format 4 do not store them."""
    try:
        settings = Config.parse(from_yaml(registered.run_file(version, "config.yaml"), "config.yaml")).data
        data = settings.model_copy(update={"test": {}, "validation": None, "slices": ()})
        return SeenPairs.of(SetReader(data, find_sources(data, 2), Cache.at(), run_format=2).training_sets([], None))
    except NliDistError as error:
        logger.warning(
            "Version %d has no record of its training rows, and its training files cannot be read, so only an exact copy "
            "of them can be recognised. %s",
            version,
            error,
        )
        return None
