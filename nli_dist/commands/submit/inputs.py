"""Giving a cluster the paths in a recipe. A path that its nodes cannot see is uploaded if it is read, or else refused."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nli_dist.commands.submit.cluster_access import ClusterAccess
from nli_dist.commands.submit.local_models import checked_files, model_files
from nli_dist.commands.submit.local_sets import check_rows, set_files, suite_files
from nli_dist.commands.submit.recipe_paths import Kind, map_paths
from nli_dist.commands.submit.uploads import Files, Upload
from nli_dist.config.schema import Config
from nli_dist.errors import InputError
from nli_dist.io.storage import Location
from nli_dist.models.pretrained import loading

_STORE = "nli-dist-inputs"


def for_cluster(
    values: dict[str, Any], configs: Sequence[Config], access: ClusterAccess
) -> tuple[dict[str, Any], list[Upload]]:
    """Return the recipe with the paths that the cluster will use, and the uploads that it needs. This contacts nothing.

    `configs` are the settings of the recipe's runs.
    """
    cache = Location.of(folder) if (folder := configs[0].data.cache_dir) else None
    inputs = _Inputs(access, Location.of(values["output_dir"]), cache, _reads_encoder(configs))
    inputs.place("output_dir", Kind.OUTPUT, values["output_dir"])
    recipe = map_paths(values, inputs.place)
    sets, suites = ([path for kind, path in inputs.uploaded if kind is wanted] for wanted in (Kind.SET, Kind.SUITE))
    check_rows(configs, sets, suites)
    if not access.same_machine and inputs.output.is_local and not recipe.setdefault("data", {}).get("cache_dir"):
        # The default cache is in one node's home folder.
        recipe["data"]["cache_dir"] = f"{access.mount_of(inputs.output)}/nli-dist-cache"
    return recipe, list(inputs.uploads.values())


class _Inputs:
    def __init__(self, access: ClusterAccess, output: Location, cache: Location | None, reads_encoder: bool) -> None:
        self._access, self.output, self._cache, self._reads_encoder = access, output, cache, reads_encoder
        self.uploads: dict[Location, Upload] = {}
        self.uploaded: dict[tuple[Kind, str], str] = {}
        """The cluster's path for each uploaded input, by its kind and its path in the user's recipe."""

    def place(self, key: str, kind: Kind, path: str) -> str:
        """Return the path that the cluster uses for one of the recipe's."""
        location = Location.of(path)
        if self._is_visible(location) or (kind is Kind.OUTPUT and self._access.same_machine):
            return location.uri
        if kind is Kind.OUTPUT:
            raise InputError(
                f"{key}={path} is a path that only this machine can see, and the job must write there. Use a bucket, "
                "as in s3://BUCKET/FOLDER, or a folder that every node mounts (k8s.volumes, or --shared DIR)."
            )
        if key == "encoder" and not self._reads_encoder:
            return path  # A resumed run compares this setting as text.
        try:
            if (kind, path) not in self.uploaded:
                is_data = kind in (Kind.SET, Kind.SUITE)
                self.uploaded[kind, path] = self._data(path, kind) if is_data else self._model(path, kind)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        return self.uploaded[kind, path]

    def _is_visible(self, location: Location) -> bool:
        # A run whose cache is in a bucket does not rely on `same_machine`, since its cluster may add nodes.
        all_local = self._access.same_machine and (self.output.is_local or bool(self._cache and self._cache.is_local))
        return not location.is_local or all_local or self._access.mount_of(location) is not None

    def _data(self, path: str, kind: Kind) -> str:
        files, top, pattern = set_files(path) if kind is Kind.SET else suite_files(path)
        place = (self._add(path, files) / top).uri
        return glob.escape(place) + pattern if pattern else place

    def _model(self, path: str, kind: Kind) -> str:
        return self._add(path, model_files(path, kind, self._base_model)).uri

    def _base_model(self, path: str) -> str:
        if self._is_visible(Location.of(path)):
            return path
        with loading("base model", path):
            files = checked_files(Location.of(path))
        return self._add(path, files).uri

    def _add(self, name: str, files: Files) -> Location:
        root = Location.of(self._access.mount_of(self.output) or "/") if self.output.is_local else self.output.bucket
        if self._cache and not self._cache.is_local:  # The user has chosen this place for copies of the data.
            root = self._cache
        if root.is_local and not Path(root.path).is_dir():
            raise InputError(
                f"{name} cannot be copied to {root}, which this machine does not mount. Put it there yourself, or use "
                "an output_dir in a bucket."
            )
        upload = Upload.of(name, files, root / _STORE)
        return self.uploads.setdefault(upload.folder, upload).folder


def _reads_encoder(configs: Sequence[Config]) -> bool:
    """Return whether any run may read `encoder`. One with `train.init_from` does not, but its teacher may."""
    of_teacher = (".teacher.encoder", ".teacher.train.init_from")
    return any(
        not config.train.init_from or any(key.endswith(of_teacher) for key in config.flat()) for config in configs
    )
