"""The checks of a search's data and folder before it starts, and the plan of each trial."""

import logging
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from nli_dist.config.plain_yaml import to_yaml
from nli_dist.errors import InputError
from nli_dist.io.storage import Location
from nli_dist.run.checks import check_objective
from nli_dist.run.fingerprints import COMMIT, MODEL, VALIDATION_SUITE, changed_inputs
from nli_dist.run.folder import RunFolder, refuse_foreign_files
from nli_dist.run.identity import differences, may_change, unchanged_models
from nli_dist.run.old_runs.records import StoredRunFormat
from nli_dist.run.pins import Pins
from nli_dist.run.plan import Plan
from nli_dist.run.planning import plan_run
from nli_dist.run.searches import MAY_CHANGE, Search
from nli_dist.run.settings import with_keys

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 3
_FILES = ("trials", "trials.json", "best.yaml", "plots")


class SearchRecord(BaseModel):
    """The content of `search.json`."""

    format_version: int = FORMAT_VERSION
    recipe: dict[str, Any]
    fingerprints: dict[str, str]
    run_format: StoredRunFormat = 1
    models: dict[str, str] = {}
    """This maps the name of every model that a trial may read to its digest. `fingerprints` covers only the first trial."""


@dataclass(frozen=True)
class SearchPlan:
    search: Search
    reference_plan: Plan
    """This is the reference plan. Every trial is scored on its validation set, and on the hard subset that its expert
    finds."""
    models: dict[str, str] = field(default_factory=dict)
    """This is the same as `SearchRecord.models`. It grows as trials are planned, and so does `commits`."""
    commits: dict[str, str] = field(default_factory=dict)
    """This maps the name of each Hub model to the commit at which every trial reads it."""

    @staticmethod
    def of(search: Search) -> "SearchPlan":
        """Plan a search. This opens every file that a trial could need, so that bad input is refused before it starts."""
        stored = _read_record(search)
        first, *others = search.examples()
        debias = search.values.get("debias")
        expert = (debias if isinstance(debias, dict) else {}).get("expert", "hypothesis")
        config = with_keys(search.trial_config(first, output_dir=_unused_folder(search)), {"debias.expert": expert})
        pins = Pins.recorded_in(stored.fingerprints if stored else {})
        reference_plan = plan_run(config, run_format=stored.run_format if stored else None, pins=pins)
        plan = SearchPlan(search, reference_plan, dict(stored.models) if stored else {}, dict(pins.commits))
        plan._pin_models(reference_plan)
        check_objective(search.settings.objective, "tune.objective", reference_plan.sets)
        for params in (first, *others):
            changed = [key for key in params if params is first or params[key] != first[key]]
            if any(isinstance(params[key], str | dict | list) or key == "data.max_length" for key in changed):
                plan.with_tests(params)
        if "data.validation" in search.settings.space:
            logger.warning(
                "Searching data.validation changes nothing: all trials are scored on its first value, %s.",
                first["data.validation"],
            )
        plan.check_folder()
        return plan

    def trial(self, number: int, params: dict[str, Any]) -> Plan:
        """Return a trial's plan. A trial has no test sets or test suites, and registers no model."""
        folder = str(self.search.trial_folder(number).root)
        return self._plan(params, {"output_dir": folder, "data.test": {}, "data.suites": {}, "mlflow.register": None})

    def with_tests(self, params: dict[str, Any]) -> Plan:
        """Return a plan that includes the test sets. Only its data is used, and nothing is written to its folder."""
        return self._plan(params, {"output_dir": _unused_folder(self.search)})

    def check_folder(self) -> None:
        """Refuse a folder that holds a search with other settings or other data."""
        search, stored = self.search, _read_record(self.search)
        if stored is None:
            return
        before = Search.check(stored.recipe)
        earlier, now = (each.trial_config(each.examples()[0]).flat() for each in (before, search))
        ignored = [*unchanged_models(stored.fingerprints, self.reference_plan.fingerprints), *search.settings.space]
        changed = differences(earlier, now, ignored)
        changed += differences(
            *({f"tune.{key}": value for key, value in s.fixed_settings.items()} for s in (before, search))
        )
        changed += changed_inputs(
            stored.fingerprints, self.reference_plan.fingerprints, self.reference_plan.places, with_tests=False
        )
        self._refuse_changes(changed)

    def record(self) -> None:
        """Write `search.json` and `config.yaml`."""
        recipe, fixed = self.search.resolved(), self.reference_plan
        fingerprints = fixed.fingerprints | {COMMIT + name: commit for name, commit in self.commits.items()}
        record = SearchRecord(recipe=recipe, fingerprints=fingerprints, run_format=fixed.run_format, models=self.models)
        _record_file(self.search.folder).write_json(record.model_dump(), durable=True)
        self.search.folder.config.write(to_yaml(recipe).encode())

    def shared_params(self) -> dict[str, Any]:
        """Return the settings that all trials share, as parameters for MLflow."""
        settings, fixed = self.search.settings, self.reference_plan
        shared = {k: v for k, v in fixed.config.flat().items() if not may_change(k) and k not in settings.space}
        space = {f"tune.space.{key}": each.model_dump(exclude_none=True) for key, each in settings.space.items()}
        tuning = {f"tune.{key}": value for key, value in settings.model_dump(exclude={*MAY_CHANGE, "space"}).items()}
        names = [name for name in ("train", "validation", VALIDATION_SUITE) if name in fixed.fingerprints]
        data = {f"fingerprint.{name}": fixed.fingerprints[name] for name in names}
        return shared | tuning | space | data

    def _plan(self, params: dict[str, Any], changes: dict[str, Any]) -> Plan:
        validation = self.reference_plan.config.data.model_dump()["validation"]
        config = with_keys(self.search.trial_config(params, **changes), {"data.validation": validation})
        plan = plan_run(config, self.reference_plan, pins=Pins(self.commits, self.reference_plan.pins.precision))
        self._pin_models(plan)
        return plan

    def _pin_models(self, plan: Plan) -> None:
        """Record the models that a plan reads. Refuse a model whose content has changed since an earlier trial read it."""
        self.commits.update(plan.commits)
        places = {plan.places[MODEL + key]: content.digest for key, content in plan.models.items()}
        self._refuse_changes(
            [f"{name} has changed" for name, now in places.items() if self.models.setdefault(name, now) != now]
        )

    def _refuse_changes(self, changed: list[str]) -> None:
        if changed:
            raise InputError(
                f"{self.search.folder.root} holds a search with other settings: {'; '.join(changed)}. "
                "Choose another output_dir."
            )


def _unused_folder(search: Search) -> str:
    return str(search.folder.root / "trials" / "none")


def _record_file(folder: RunFolder) -> Location:
    return folder.root / "search.json"


def _read_record(search: Search) -> SearchRecord | None:
    folder = search.folder
    if folder.root.is_folder() and _record_file(folder).exists():
        return _record_file(folder).read_stored(SearchRecord, FORMAT_VERSION)
    refuse_foreign_files(folder.root, [*folder.files, *(folder.root / name for name in _FILES)], "a search")
    return None
