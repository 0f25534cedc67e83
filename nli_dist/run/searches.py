"""A search: a recipe with a `tune` section, and the settings of each of its trials. Nothing here opens a file."""

from dataclasses import dataclass
from typing import Any

from nli_dist.config.recipes import for_encoder, override_keys
from nli_dist.config.schema import Config, has_validation_suite
from nli_dist.config.search import TuneSection
from nli_dist.errors import InputError
from nli_dist.io.storage import Location
from nli_dist.run.folder import RunFolder
from nli_dist.run.settings import check_config, settings_digest

MAY_CHANGE = {"trials", "concurrency"}
"""The keys of the `tune` section that a resumed search may change."""


@dataclass(frozen=True)
class Search:
    values: dict[str, Any]
    """The recipe without its `tune` section."""
    settings: TuneSection

    @staticmethod
    def check(values: dict[str, Any]) -> "Search":
        """Check a recipe as far as is possible without opening a file, and return its search."""
        values = dict(values)
        if not values.get("tune"):
            raise InputError("A search needs tune.space, such as 'tune.space={train.lr: {loguniform: [1e-5, 1e-4]}}'.")
        if has_validation_suite(values) and isinstance(values["tune"], dict):
            values["tune"] = {"objective": "suite"} | values["tune"]
        search = Search(values, TuneSection.parse(values.pop("tune"), "tune."))
        for params in search.examples():
            try:
                search.trial_config(params)
            except InputError as error:
                raise InputError(f"{error} (with the values of tune.space)") from None
        if not values.get("output_dir"):
            config = search.trial_config(search.examples()[0])
            values["output_dir"] = (
                f"runs/tune-{config.method.short_name}-{settings_digest(config, search.fixed_settings)}"
            )
        return search

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Location.of(str(self.values["output_dir"])))

    @property
    def fixed_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", exclude=MAY_CHANGE, exclude_defaults=True)

    def resolved(self) -> dict[str, Any]:
        """Return a complete recipe for this search."""
        return self.values | {"tune": self.settings.model_dump(mode="json", exclude_none=True)}

    def examples(self) -> list[dict[str, Any]]:
        """Return parameters that try the extreme values of each searched key, one key at a time."""
        space = self.settings.space
        first = {key: dimension.examples()[0] for key, dimension in space.items()}
        return [
            first,
            *(first | {key: value} for key, dimension in space.items() for value in dimension.examples()[1:]),
        ]

    def trial_config(self, params: dict[str, Any], **changes: Any) -> Config:
        return check_config(override_keys(for_encoder(self.values, params), params | changes))

    def trial_folder(self, number: int) -> RunFolder:
        return trial_folder(self.folder.root, number)


def trial_folder(search: Location, number: int) -> RunFolder:
    """Return the folder of a trial, inside the folder of its search."""
    return RunFolder(search / "trials" / f"{number:03d}")
