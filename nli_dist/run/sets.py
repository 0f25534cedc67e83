"""Read and check a run's training, validation and test sets, and settle its labels. No cluster is started."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from nli_dist.cluster.large_sets import read_on_cluster
from nli_dist.config.named_sets import NamedSet, TrainingSet, as_set
from nli_dist.config.run_format import RUN_FORMAT
from nli_dist.config.schema import DataSection
from nli_dist.data.rows import Rows, labelled_part, load_rows
from nli_dist.data.stages.mixture import Mixture
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.columns import MissingColumn
from nli_dist.io.readers.sources import Source, resolve
from nli_dist.labels import DROP, NLI, NOT_ENTAILMENT, label_set
from nli_dist.run.hold_out import HoldOut
from nli_dist.run.premise_hold_out import PremiseHoldOut

logger = logging.getLogger("nli_dist")

AnyHoldOut = HoldOut | PremiseHoldOut
_RENAME = "Give that set a mapping, as in {path: FILE, labels: {SUPPORTS: entailment, REFUTES: contradiction}}."


@dataclass(frozen=True)
class RunSets:
    labels: tuple[str, ...]
    train: Mixture
    validation: Rows
    tests: dict[str, Rows]
    hold_out: AnyHoldOut | None
    """Where the validation set is taken from the training rows."""
    with_unlabelled: Mixture | None = None
    """The training sets with their unlabelled rows too, if they have any and the method learns from them."""

    @property
    def all_train(self) -> Mixture:
        return self.with_unlabelled or self.train

    @property
    def column_names(self) -> dict[str, list[str]]:
        """What the training sets call the premise, the hypothesis and the id."""
        return {
            role: list(dict.fromkeys(rows.names[role] for rows in self.all_train.sets if role in rows.names))
            for role in ("premise", "hypothesis", "id")
        }

    @property
    def fingerprints(self) -> dict[str, str]:
        tests = {f"test.{name}": rows.fingerprint for name, rows in self.tests.items()}
        return {"train": self.all_train.fingerprint, "validation": self.validation.fingerprint, **tests}


def find_sources(data: DataSection, run_format: int) -> dict[str, Source]:
    """Every set's files, by the path in the recipe. A wrong path shows here, before any set is read."""
    scored = [*data.test.values(), *([] if isinstance(data.validation, int | None) else [data.validation])]
    return {
        each.path: resolve(each.path, run_format=run_format) for each in (*map(as_set, scored), *data.training_sets)
    }


@dataclass(frozen=True)
class SetReader:
    data: DataSection
    sources: dict[str, Source]
    cache: Cache
    run_format: int = RUN_FORMAT
    with_unlabelled: bool = False

    def read(self, columns: Sequence[str], labels: tuple[str, ...] | None, hold_out: AnyHoldOut | None) -> RunSets:
        """`columns` are the user's own that the method reads. `labels` are those of a head that the run starts from.

        `hold_out` stands in for the one that the run would take itself, so that a search's trials share theirs.
        """
        data = self.data
        whole = self.training_sets(columns, labels)
        parts = zip(data.training_sets, (labelled_part(rows, self.cache) for rows in whole), strict=True)
        labelled = [(given, rows) for given, rows in parts if len(rows)]
        if not labelled:
            raise InputError("No training row has a label. Add a set that has some to data.train.")
        named, sets = [given for given, _ in labelled], [rows for _, rows in labelled]
        labels = labels or _labels(data, named, sets)
        repeats = tuple(each.repeat for each in named)
        whole = whole if any(DROP in rows.label_counts for rows in whole) else []
        if isinstance(data.validation, int | None):
            hold_out = hold_out or self._hold_out(Mixture(tuple(sets), repeats), data.validation)
            validation = hold_out.rows
            sets, whole = ([hold_out.removed_from(rows, self.cache) for rows in each] for each in (sets, whole))
        else:
            validation = self._scored(as_set(data.validation), labels)
        tests = {name: self._scored(as_set(given), labels) for name, given in data.test.items()}
        with_unlabelled = Mixture(tuple(whole), tuple(each.repeat for each in data.training_sets)) if whole else None
        return RunSets(labels, Mixture(tuple(sets), repeats), validation, tests, hold_out, with_unlabelled)

    def _hold_out(self, mixture: Mixture, count: int | None) -> AnyHoldOut:
        if self.run_format < 3:
            return PremiseHoldOut.of(mixture.sets, count, self.data.seed, self.cache)
        return HoldOut.of(mixture, count, self.data.seed, self.cache)

    def training_sets(self, columns: Sequence[str], allowed: tuple[str, ...] | None) -> list[Rows]:
        """Each training set whole, before any hold-out."""
        lacking: dict[str, list[MissingColumn]] = {name: [] for name in columns}
        slices = self.data.slices if isinstance(self.data.validation, int | None) else ()

        def load(given: TrainingSet, keep: list[str]) -> Rows:
            try:
                return self._load(given, allowed, slices, keep, unused=())
            except MissingColumn as error:
                if error.kept not in keep:
                    raise
                lacking[error.kept].append(error)
                return load(given, [name for name in keep if name != error.kept])

        sets = [load(given, list(columns)) for given in self.data.training_sets]
        for name, errors in lacking.items():
            if len(errors) == len(sets):
                raise InputError(
                    f"The method reads the column {name!r}, which {errors[0].file} lacks: {errors[0].has}."
                )
            for error in errors:
                logger.warning("%s has no column %r, so the method sees NaN or None for its rows.", error.file, name)
        return sets

    def _scored(self, given: NamedSet, labels: Collection[str]) -> Rows:
        """Each row of such a set counts once, and none is written out, so it needs neither weights nor ids."""
        return self._load(given, labels, self.data.slices, [], unused=("weight", "id"))

    def _load(
        self,
        given: NamedSet,
        allowed: Collection[str] | None,
        slices: Sequence[str],
        keep: list[str],
        unused: Sequence[str],
    ) -> Rows:
        options, shared = given.over(self.data.reading), self.data.reading
        used = options.without(*unused)
        rows = load_rows(
            self.sources[given.path],
            used,
            self.cache,
            slices=slices,
            keep=keep,
            allowed=allowed,
            run_format=self.run_format,
            with_unlabelled=self.with_unlabelled and isinstance(given, TrainingSet),
            spread=read_on_cluster,
        )
        if options.model_dump() == shared.model_dump():  # which a resume compares by name
            return rows
        own = options.model_dump(mode="json", exclude_defaults=True)
        return replace(rows, fingerprint=digest(rows.fingerprint, own))


def _labels(data: DataSection, named: Sequence[TrainingSet], sets: Sequence[Rows]) -> tuple[str, ...]:
    """The labels of all the sets together. Sets that spell one label differently are refused, not given two logits."""
    seen = {name for rows in sets for name in rows.label_counts}
    if len(seen) < 2:
        paths = " and ".join(each.path for each in named)
        raise InputError(f"Every row of {paths} is labelled {seen.pop()!r}. Training needs two labels or more.")
    declared = set(data.labels) if isinstance(data.labels, tuple) else set()
    nli = {*NLI, NOT_ENTAILMENT}
    widest = max((rows.label_counts.keys() for rows in sets), key=lambda names: (len(names & nli), len(names)))
    known = declared | widest | (nli if widest <= nli else set())
    for given, rows in zip(named, sets, strict=True):
        if strays := sorted(rows.label_counts.keys() - known) if len(widest) > 1 else []:
            raise InputError(
                f"{given.path} has the labels {', '.join(map(repr, strays))}, and another training set has "
                f"{', '.join(sorted(widest))}. {_RENAME} If they are new labels, list them all in data.labels."
            )
    return label_set(seen)
