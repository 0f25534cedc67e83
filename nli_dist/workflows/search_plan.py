"""Check a search before anything starts: its space, its data, and that its folder is its own."""

from dataclasses import dataclass
from typing import Any

from nli_dist.config.plain_yaml import to_yaml
from nli_dist.config.recipes import Overrides, Recipe, override_keys
from nli_dist.config.schema import Config
from nli_dist.config.search import TuneSection
from nli_dist.config.sections import read_for
from nli_dist.errors import InputError, check_version
from nli_dist.storage import Location
from nli_dist.training.folder import RunFolder, read_if_there
from nli_dist.training.identity import differences, may_change
from nli_dist.workflows.planning import Plan, check_config, plan_run, settings_digest

FORMAT_VERSION = 1
_MAY_CHANGE = {"trials", "concurrency"}


@dataclass(frozen=True)
class Search:
    values: dict[str, Any]
    """The recipe without its `tune` section."""
    settings: TuneSection

    @staticmethod
    def check(values: dict[str, Any]) -> "Search":
        """Every check that opens no file."""
        values = dict(values)
        if not values.get("tune"):
            raise InputError("A search needs tune.space, such as 'tune.space={train.lr: {loguniform: [1e-5, 1e-4]}}'.")
        search = Search(values, TuneSection.parse(values.pop("tune"), "tune."))
        for params in search.examples():
            try:
                search.trial_config(params)
            except InputError as error:
                raise InputError(f"{error} (with the values of tune.space)") from None
        if not values.get("output_dir"):
            config = search.trial_config(search.examples()[0])
            values["output_dir"] = f"runs/tune-{config.method.name}-{settings_digest(config, search.fixed_settings)}"
        return search

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Location.of(str(self.values["output_dir"])))

    @property
    def fixed_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", exclude=_MAY_CHANGE, exclude_defaults=True)

    def resolved(self) -> dict[str, Any]:
        """A recipe that gives this search."""
        return self.values | {"tune": self.settings.model_dump(mode="json", exclude_none=True)}

    def examples(self) -> list[dict[str, Any]]:
        """Values that try each key's extremes, one key at a time."""
        space = self.settings.space
        first = {key: dimension.examples()[0] for key, dimension in space.items()}
        return [
            first,
            *(first | {key: value} for key, dimension in space.items() for value in dimension.examples()[1:]),
        ]

    def trial_config(self, params: dict[str, Any], **changes: Any) -> Config:
        return check_config(override_keys(self.values, params | changes))

    def trial_folder(self, number: int) -> RunFolder:
        return RunFolder(self.folder.root / "trials" / f"{number:03d}")

    def plan_trial(self, number: int, params: dict[str, Any]) -> Plan:
        """A trial sees no test set, and registers nothing."""
        changes: dict[str, Any] = {
            "output_dir": str(self.trial_folder(number).root),
            "data.test": {},
            "mlflow.register": None,
        }
        return plan_run(self.trial_config(params, **changes))

    def plan_with_tests(self, params: dict[str, Any]) -> Plan:
        """Only for its checked data: nothing is written to its folder."""
        return plan_run(self.trial_config(params, output_dir=str(self.folder.root / "trials" / "none")))


def read_search(recipe: Recipe, overrides: Overrides) -> Search:
    return Search.check(read_for("tune", recipe, overrides)[0])


def plan_search(search: Search) -> Plan:
    """Open every file that a trial could need. Gives the plan of the space's first corner."""
    if search.folder.root.exists() and not search.folder.root.is_folder():
        raise InputError(f"output_dir={search.folder.root} is a file.")
    first, *others = search.examples()
    plan = search.plan_with_tests(first)
    for params in others:
        if any(
            (params[key] != first[key] and isinstance(params[key], str | dict)) or key == "data.max_length"
            for key in params
        ):
            search.plan_with_tests(params)
    check_same_search(search, plan)
    return plan


def _identity(search: Search) -> Location:
    return search.folder.root / "search.json"


def check_same_search(search: Search, plan: Plan) -> None:
    root, stored = search.folder.root, read_if_there(_identity(search))
    if stored is None:
        ours = (
            "config.yaml",
            "metrics.json",
            "model",
            "trials",
            "trials.json",
            "best.yaml",
            "plots",
            "live",
            "run.json",
        )
        if taken := next((name for name in ours if (root / name).exists()), None):
            raise InputError(f"{root} is not a search's folder, and has its own {taken}. Choose another output_dir.")
        return
    check_version(stored.get("format_version"), FORMAT_VERSION, f"The search in {root}")
    before = Search.check(stored["recipe"])
    changed = differences(before.trial_config(before.examples()[0]).flat(), plan.config.flat())
    changed = [change for change in changed if change.split()[0] not in search.settings.space]
    changed += differences(
        *({f"tune.{key}": value for key, value in s.fixed_settings.items()} for s in (before, search))
    )
    changed += [
        f"data.{name} has changed"
        for name in ("train", "validation")
        if stored["fingerprints"][name] != plan.fingerprints[name]
    ]
    if changed:
        raise InputError(f"{root} holds a search with other settings: {'; '.join(changed)}. Choose another output_dir.")


def record_search(search: Search, plan: Plan) -> None:
    stored = {"format_version": FORMAT_VERSION, "recipe": search.resolved(), "fingerprints": plan.fingerprints}
    _identity(search).write_json(stored, durable=True)
    search.folder.config.write(to_yaml(search.resolved()).encode())


def search_params(search: Search, plan: Plan) -> dict[str, Any]:
    """What all trials share, for MLflow."""
    shared = {
        key: value
        for key, value in plan.config.flat().items()
        if not may_change(key) and key not in search.settings.space
    }
    space = {
        f"tune.space.{key}": dimension.model_dump(exclude_none=True) for key, dimension in search.settings.space.items()
    }
    own = {f"tune.{key}": value for key, value in search.settings.model_dump(exclude={*_MAY_CHANGE, "space"}).items()}
    return shared | own | space | {f"fingerprint.{name}": plan.fingerprints[name] for name in ("train", "validation")}
