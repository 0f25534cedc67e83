"""A study: a recipe with a `study` section, which has one run for each variant and seed. Nothing here opens a file."""

from dataclasses import dataclass
from typing import Any

from nli_dist.config.recipes import for_encoder, override_keys
from nli_dist.config.schema import Config
from nli_dist.config.study import StudySection
from nli_dist.errors import InputError
from nli_dist.io.cache import digest
from nli_dist.io.storage import Location
from nli_dist.run.settings import check_config


@dataclass(frozen=True)
class Study:
    values: dict[str, Any]
    """The recipe without its `study` section."""
    settings: StudySection

    @staticmethod
    def check(values: dict[str, Any]) -> "Study":
        """Check a recipe as far as is possible without opening a file, and return its study."""
        values = dict(values)
        if not values.get("study"):
            raise InputError("A study needs study.variants. The recipes jobs/study-*.yaml show how.")
        study = Study(values, StudySection.parse(values.pop("study"), "study."))
        if not values.get("output_dir"):
            fixed = {key: value for key, value in values.items() if key not in ("scale", "mlflow")}
            values["output_dir"] = f"runs/study-{digest(fixed, study.settings.variants)[:8]}"
        if any(config.mlflow.register_as for config in study.configs().values()):
            raise InputError(
                "A study registers no model. Run `nli-dist train` on one run's config.yaml with mlflow.register=NAME."
            )
        return study

    @property
    def root(self) -> Location:
        return Location.of(str(self.values["output_dir"]))

    def resolved(self) -> dict[str, Any]:
        return self.values | {"study": self.settings.model_dump(mode="json")}

    def configs(self) -> dict[tuple[str, int], Config]:
        """Return each run's settings, ordered by seed, so that an interrupted study has all the variants of some seeds."""
        configs = {}
        for seed in self.settings.seeds:
            for name, overrides in self.settings.variants.items():
                run = {"seed": seed, "output_dir": str(self.root / f"{name}-seed{seed}")}
                try:
                    changes = (overrides or {}) | run
                    configs[name, seed] = check_config(override_keys(for_encoder(self.values, changes), changes))
                except InputError as error:
                    raise InputError(f"{error} (in the variant '{name}')") from None
        return configs
