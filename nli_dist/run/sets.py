"""Read and check a run's training, validation and test sets, and decide its labels. This starts no cluster."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from nli_dist.cluster.large_sets import read_on_cluster
from nli_dist.config.named_sets import MAX_REPEAT, NamedSet, TrainingSet, as_named_set
from nli_dist.config.run_format import RUN_FORMAT, format_rules
from nli_dist.config.schema import VALIDATION, DataSection
from nli_dist.data.rows import Rows, labelled_part, load_rows
from nli_dist.data.stages.mixture import Mixture
from nli_dist.data.suites import Suite, check_suite_labels, load_suite, suite_fingerprint
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.columns import MissingColumn
from nli_dist.io.readers.sources import Source, resolve
from nli_dist.io.readers.suites import resolve_suite
from nli_dist.io.readers.trained_labels import label_mappings
from nli_dist.labels import DROP, NLI, NOT_ENTAILMENT, label_set
from nli_dist.run.fingerprints import SUITE, TEST, VALIDATION_SUITE
from nli_dist.run.hold_out import HoldOut
from nli_dist.run.old_runs.hold_out import PremiseHoldOut

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class RunSets:
    labels: tuple[str, ...]
    train: Mixture
    validation: Rows
    tests: dict[str, Rows]
    hold_out: HoldOut | None
    """The hold-out, if the validation set was taken from the training rows."""
    with_unlabelled: Mixture | None = None
    """The training sets including their unlabelled rows, if they have any and the method learns from them."""
    suites: dict[str, Suite] = field(default_factory=dict)
    """The test suites, and the validation suite under the name `validation`."""
    label_mappings: list[dict[str, str]] = field(default_factory=list)
    """How the labels in the training files were renamed."""

    @property
    def validation_suite(self) -> Suite:
        """The sets of the validation suite. There are none if the run has no such suite."""
        return self.suites.get(VALIDATION, {})

    @property
    def test_suites(self) -> dict[str, Suite]:
        return {name: suite for name, suite in self.suites.items() if name != VALIDATION}

    def without_tests(self) -> "RunSets":
        return replace(self, tests={}, suites={VALIDATION: self.validation_suite} if self.validation_suite else {})

    @property
    def all_train(self) -> Mixture:
        return self.with_unlabelled or self.train

    @property
    def column_names(self) -> dict[str, list[str]]:
        """The names that the training files use for the premise, hypothesis and id columns."""
        return {
            role: list(dict.fromkeys(rows.names[role] for rows in self.all_train.sets if role in rows.names))
            for role in ("premise", "hypothesis", "id")
        }

    @property
    def fingerprints(self) -> dict[str, str]:
        others = {TEST + name: rows.fingerprint for name, rows in self.tests.items()}
        for name, suite in self.suites.items():
            others[VALIDATION_SUITE if name == VALIDATION else SUITE + name] = suite_fingerprint(suite)
        return {"train": self.all_train.fingerprint, "validation": self.validation.fingerprint, **others}


def find_sources(data: DataSection, run_format: int) -> dict[str, Source]:
    """Return the files of every set, by its path in the recipe. A wrong path is reported before any set is read."""
    scored = [*data.test.values(), *([] if isinstance(data.validation, int | None) else [data.validation])]
    return {
        entry.path: resolve(entry.path, run_format=run_format)
        for entry in (*map(as_named_set, scored), *data.training_sets)
    }


@dataclass(frozen=True)
class SetReader:
    data: DataSection
    sources: dict[str, Source]
    cache: Cache
    run_format: int = RUN_FORMAT
    with_unlabelled: bool = False

    def read(self, columns: Sequence[str], labels: tuple[str, ...] | None, hold_out: HoldOut | None) -> RunSets:
        """Read all of a run's sets into the cache.

        Args:
            columns: The columns of the user's files that the method reads, beside the usual ones.
            labels: The labels of the head that the run starts from. Without them, the training sets decide the labels.
            hold_out: A hold-out to use instead of a new one, so that all the trials of a search have the same.
        """
        data, suites = self.data, self.suites()
        full_sets = self.training_sets(columns, labels)
        parts = zip(data.training_sets, (labelled_part(rows, self.cache) for rows in full_sets), strict=True)
        labelled = [(entry, rows) for entry, rows in parts if len(rows)]
        if not labelled:
            raise InputError("No training row has a label. Add a set that has some to data.train.")
        entries, sets = [entry for entry, _ in labelled], [rows for _, rows in labelled]
        labels = labels or _labels(data, entries, sets)
        if suites:
            check_suite_labels(labels, "this run", "data.labels or train.init_labels")
        full_sets = full_sets if any(DROP in rows.label_counts for rows in full_sets) else []
        if isinstance(data.validation, int | None):
            kind = HoldOut if format_rules(self.run_format).respects_groups else PremiseHoldOut
            hold_out = hold_out or kind.of(_mixture(entries, sets), data.validation, data.seed, self.cache)
            validation = hold_out.rows
            sets = [hold_out.removed_from(rows, self.cache) for rows in sets]
            full_sets = [hold_out.removed_from(rows, self.cache) for rows in full_sets]
        else:
            validation = self._scored(as_named_set(data.validation), labels)
        tests = {name: self._scored(as_named_set(entry), labels) for name, entry in data.test.items()}
        with_unlabelled = _mixture(data.training_sets, full_sets) if full_sets else None
        renamed = label_mappings((self.sources[entry.path], entry.over(data.reading)) for entry in entries)
        return RunSets(labels, _mixture(entries, sets), validation, tests, hold_out, with_unlabelled, suites, renamed)

    def suites(self) -> dict[str, Suite]:
        """Read every suite. A run of any format reads them as `evaluate` does."""
        entries = self.data.all_suites
        folders = {name: resolve_suite(entry.path) for name, entry in entries.items()}
        return {
            name: load_suite(folders[name], entry.over(self.data.reading).without("weight", "id"), self.cache)
            for name, entry in entries.items()
        }

    def training_sets(self, columns: Sequence[str], allowed: tuple[str, ...] | None) -> list[Rows]:
        """Read each training set in full, before a hold-out is removed. At least one must have each of `columns`."""
        wanted = list(dict.fromkeys([*columns, *filter(None, [self.data.evidence])]))
        lacking: dict[str, list[MissingColumn]] = {name: [] for name in wanted}
        slices = self.data.slices if isinstance(self.data.validation, int | None) else ()

        def load(entry: TrainingSet, keep: list[str]) -> Rows:
            try:
                return self._load(entry, allowed, slices, keep, unused=())
            except MissingColumn as error:
                if error.kept not in keep:
                    raise
                lacking[error.kept].append(error)
                return load(entry, [name for name in keep if name != error.kept])

        sets = [load(entry, wanted) for entry in self.data.training_sets]
        for name, errors in lacking.items():
            if len(errors) == len(sets):
                reader = "The method reads" if name in columns else "data.evidence names"
                raise InputError(f"{reader} the column {name!r}, which {errors[0].file} lacks: {errors[0].has}.")
            for error in errors if name in columns else ():
                logger.warning("%s has no column %r, so the method sees NaN or None for its rows.", error.file, name)
        return sets

    def _scored(self, entry: NamedSet, labels: Collection[str]) -> Rows:
        """Read a validation or test set. It needs no weights or ids, since each row counts once and none is written out."""
        return self._load(entry, labels, self.data.slices, [], unused=("weight", "id"))

    def _load(
        self,
        entry: NamedSet,
        allowed: Collection[str] | None,
        slices: Sequence[str],
        keep: list[str],
        unused: Sequence[str],
    ) -> Rows:
        options, shared = entry.over(self.data.reading), self.data.reading
        used = options.without(*unused)
        rows = load_rows(
            self.sources[entry.path],
            used,
            self.cache,
            slices=slices,
            keep=keep,
            allowed=allowed,
            run_format=self.run_format,
            with_unlabelled=self.with_unlabelled and isinstance(entry, TrainingSet),
            spread=read_on_cluster,
        )
        if options.model_dump() == shared.model_dump():  # A resume compares the shared options as settings.
            return rows
        set_options = options.model_dump(mode="json", exclude_defaults=True)
        return replace(rows, fingerprint=digest(rows.fingerprint, set_options))


def _mixture(entries: Sequence[TrainingSet], sets: Sequence[Rows]) -> Mixture:
    """Return the mixture in which each set has the `repeat` or the number of `rows` that the recipe gives it."""
    repeats = []
    for entry, rows in zip(entries, sets, strict=True):
        repeats.append(entry.rows / len(rows) if entry.rows and len(rows) else entry.repeat)
        if repeats[-1] > MAX_REPEAT:
            raise InputError(f"rows={entry.rows:,} would repeat {entry.path} more than {MAX_REPEAT:,} times.")
    return Mixture(tuple(sets), tuple(repeats))


def _labels(data: DataSection, entries: Sequence[TrainingSet], sets: Sequence[Rows]) -> tuple[str, ...]:
    """Return the labels of all the sets together. Sets that spell one label in different ways are refused."""
    seen = {name for rows in sets for name in rows.label_counts}
    if len(seen) < 2:
        paths = " and ".join(entry.path for entry in entries)
        raise InputError(f"Every row of {paths} is labelled {seen.pop()!r}. Training needs two labels or more.")
    declared = set(data.labels) if isinstance(data.labels, tuple) else set()
    nli = {*NLI, NOT_ENTAILMENT}
    widest = max((rows.label_counts.keys() for rows in sets), key=lambda names: (len(names & nli), len(names)))
    known = declared | widest | (nli if widest <= nli else set())
    for entry, rows in zip(entries, sets, strict=True):
        if unknown := sorted(rows.label_counts.keys() - known) if len(widest) > 1 else []:
            raise InputError(
                f"{entry.path} has the labels {', '.join(map(repr, unknown))}, and another training set has "
                f"{', '.join(sorted(widest))}. Give that set a mapping, as in "
                "{path: FILE, labels: {SUPPORTS: entailment, REFUTES: contradiction}}. "
                "If they are new labels, list them all in data.labels."
            )
    return label_set(seen)
