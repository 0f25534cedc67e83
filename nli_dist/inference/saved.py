"""The `model/` folder: safetensors, the tokenizer and JSON. It needs nothing outside itself. See `docs/formats.md`."""

import hashlib
import json
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, Field, StringConstraints
from safetensors import SafetensorError
from torch import Tensor

from nli_dist.config.schema import MethodSection
from nli_dist.errors import DamagedFile, InputError, check_version, first_line
from nli_dist.evaluation.calibration import Temperatures
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import default_device
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.io.storage import Location
from nli_dist.methods import METHODS
from nli_dist.methods.factory import build_method, method_options
from nli_dist.models.adapters import ADAPTER_CONFIG
from nli_dist.models.expert_cache import WEIGHTS as LINEAR_WEIGHTS
from nli_dist.models.expert_cache import Predictions, Predictor, predictor, text_predictor
from nli_dist.models.experts import LINEAR_EXPERTS, Expert, LinearExpert
from nli_dist.models.folders import CARD, CONFIG, TOKENIZER_FILES
from nli_dist.models.heads import set_activations
from nli_dist.models.pretrained import Architecture, loading, read_tokenizer
from nli_dist.models.weights import fit_buffers, load_state, save_tensors

FORMAT_VERSION = 4
WEIGHTS = "model.safetensors"
MODEL_EXPERT = "model"
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")  # without the second, Transformers guesses at the settings
_FIRST_WITH_CHECKSUMS = 4

_Temperature = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_FileName = Annotated[str, StringConstraints(pattern=r"^[^/.][^/]*(/[^/.][^/]*)*$")]
"""A path within the model's folder. No part of it starts with a dot, so it cannot lead out of the folder."""


class Card(BaseModel):
    """What a saved model says of itself."""

    format_version: int = FORMAT_VERSION
    encoder: str
    encoder_config: dict[str, Any]
    method: dict[str, Any]
    """The method whose network this is."""
    trained_with: str | None = None
    """The recipe's `method.name`. It is only shown, and never looked up. Format 1 has neither this nor `activations`."""
    activations: dict[str, str] = {}
    """Of each head, by its name in the network."""
    labels: tuple[str, ...]
    max_length: int
    debias: Debias
    temperature: _Temperature = 1.0
    """The temperature for `debias`, and for any rule that `temperatures` lacks."""
    temperatures: dict[str, dict[float, _Temperature]] = {}
    """The fitted temperatures, by rule and then by strength. Formats 1 to 3 have none."""
    window: Annotated[int, Field(ge=1)] | None = None
    """The premise's tokens in a window, unless a user says."""
    columns: dict[str, list[str]] = {}
    """The training sets' own names for the premise, the hypothesis and the id."""
    expert: str
    """The kind of expert in `expert/`."""
    aligned_labels: dict[str, str]
    fitted: dict[str, Any]
    checksums: dict[_FileName, str] = {}
    """The SHA-256 of each of the model's other files. Formats 1 to 3 have none."""

    @property
    def calibration(self) -> Temperatures:
        fitted = {
            Debias(rule, strength): value for rule, own in self.temperatures.items() for strength, value in own.items()
        }
        if self.debias in fitted:
            fitted[self.debias] = self.temperature
        return Temperatures(self.temperature, fitted)

    def calibrated(self, debias: Debias, temperatures: Temperatures) -> "Card":
        """A copy of the card with this debiasing and these temperatures."""
        table: dict[str, dict[float, float]] = {}
        for point, value in sorted(temperatures.fitted.items(), key=lambda item: item[0].strength):
            table.setdefault(point.rule, {})[float(point.strength)] = value
        return self.model_copy(update={"debias": debias, "temperature": temperatures.at(debias), "temperatures": table})

    @staticmethod
    def read(folder: Location) -> "Card":
        try:
            stored = (folder / CARD).read_json()
            check_version(stored.get("format_version"), FORMAT_VERSION, f"The model in {folder}")
            card = Card.model_validate(stored)
            if card.format_version >= _FIRST_WITH_CHECKSUMS and not card.checksums.keys() >= {WEIGHTS, *_TOKENIZER}:
                raise ValueError("it lacks the checksums of the model's files.")
            return card
        except (OSError, ValueError, AttributeError) as error:
            raise DamagedFile(f"{folder / CARD} is missing or damaged: {first_line(error)}") from None


@dataclass(frozen=True)
class SavedExpert:
    """Where an expert is kept: a linear one's weights, or a whole model."""

    kind: str
    folder: Location

    def load(self, device: torch.device | None = None) -> Expert:
        if self.kind == MODEL_EXPERT:
            return load_saved(self.folder, device)
        return LinearExpert.from_bytes(self.kind, (self.folder / LINEAR_WEIGHTS).read())

    def predictions(self) -> Predictions:
        """For rows that the expert was not fitted on."""
        if self.kind != MODEL_EXPERT:
            return Predictions((self.folder.name,), partial(predictor, self.kind, self.folder))
        return Predictions((model_digest(self.folder),), self._model_predictor, runs_a_model=True)

    def _model_predictor(self) -> Predictor:
        return text_predictor(self.load())

    def files(self) -> dict[str, Location]:
        """The expert's files, by their names within the folder of a model that has this expert."""
        names = [*_file_names(self.folder), CARD] if self.kind == MODEL_EXPERT else [LINEAR_WEIGHTS]
        return {f"expert/{name}": self.folder / name for name in names}


def weights_digest(folder: Location) -> str:
    return (folder / WEIGHTS).sha256()


def model_digest(folder: Location) -> str:
    """A digest of the card and of every other file of a saved model, and so of all that decides its answers."""
    names = [CARD] if Card.read(folder).checksums else [CARD, *_file_names(folder)]
    return hashlib.sha256(json.dumps({name: (folder / name).sha256() for name in names}).encode()).hexdigest()


def _file_names(folder: Location) -> list[str]:
    """The names of a saved model's files, other than its card."""
    if checksums := Card.read(folder).checksums:
        return list(checksums)
    names = (file.uri.removeprefix(f"{folder}/") for file in folder.children(recursive=True))
    return [name for name in names if name != CARD and "/." not in f"/{name}"]


def find_model(where: Location) -> Location | None:
    """The model in a run's folder, or the folder itself if it is one."""
    return next((folder for folder in (where, where / "model") if (folder / CARD).exists()), None)


def missing_files(folder: Location) -> list[str]:
    """The files that a saved model needs and the folder lacks. None are missing from a whole one."""
    missing = [name for name in (CARD, WEIGHTS, *_TOKENIZER) if not (folder / name).exists()]
    expert = folder / "expert"
    if (expert / CARD).exists() or (expert / WEIGHTS).exists():
        return missing + [f"expert/{name}" for name in missing_files(expert)]
    return missing if (expert / LINEAR_WEIGHTS).exists() else [*missing, f"expert/{LINEAR_WEIGHTS}"]


def check_model(folder: Location) -> None:
    """Raise `DamagedFile`, naming the file, unless the card is readable and every file has the checksum that it lists."""
    _check_files(Card.read(folder), folder, shown_as=folder)


def _check_files(card: Card, folder: Location, shown_as: Location) -> None:
    for name, checksum in card.checksums.items():
        if not (folder / name).exists():
            raise DamagedFile(f"The model in {shown_as} is damaged or incomplete: it lacks {name}.")
        if (folder / name).sha256() != checksum:
            raise DamagedFile(
                f"The model in {shown_as} is damaged or incomplete: {name} has changed since it was saved, and does "
                f"not match its checksum in {CARD}."
            )


def save_model(
    folder: Location,
    card: Card,
    weights: Mapping[str, Tensor],
    architecture: Architecture,
    expert: SavedExpert,
    extra_files: Mapping[str, Location] | None = None,
) -> None:
    """Write a model in today's format. `extra_files` are copied in under their keys, and go with every copy of it."""
    checksums = {WEIGHTS: save_tensors(folder / WEIGHTS, weights)}
    with tempfile.TemporaryDirectory() as scratch:
        architecture.stock_tokenizer.save_pretrained(scratch)
        written = Location(scratch).children(recursive=True)
        tokenizer = {file.uri.removeprefix(f"{scratch}/"): file for file in written}
        checksums |= _copy_files({**tokenizer, **expert.files(), **(extra_files or {})}.items(), folder)
    _write_card(folder, card, checksums)


def copy_model(source: Location, folder: Location, card: Card) -> None:
    """Copy a saved model of any format, and give the copy this card, in today's format."""
    checksums = _copy_files(((name, source / name) for name in _file_names(source)), folder)
    # The source's own checksums are kept, so that a copy of a damaged file is still found to be damaged.
    _write_card(folder, card, checksums | Card.read(source).checksums)


def _copy_files(files: Iterable[tuple[str, Location]], folder: Location) -> dict[str, str]:
    """Copy each file into the folder under its name, and return the checksums by name."""
    checksums = {}
    for name, file in files:
        content = file.read()
        (folder / name).write(content, durable=True)
        checksums[name] = hashlib.sha256(content).hexdigest()
    return checksums


def _write_card(folder: Location, card: Card, checksums: Mapping[str, str]) -> None:
    """The card is written last, since it marks the model as whole."""
    card = card.model_copy(update={"format_version": FORMAT_VERSION, "checksums": dict(sorted(checksums.items()))})
    (folder / CARD).write_json(card.model_dump(mode="json"), durable=True)


def encoder_config(architecture: Architecture) -> dict[str, Any]:
    return json.loads(architecture.config.to_json_string(use_diff=False)) | {"_name_or_path": ""}


def read_architecture(card: Card, folder: Path, shown_as: Location | None = None) -> Architecture:
    """Every use of a saved model starts here, so all of its files are checked first.

    `shown_as` is the place that errors name, if `folder` is a downloaded copy.
    """
    local = Location(str(folder))
    _check_files(card, local, shown_as or local)
    # Transformers would read these files, or take the folder for another model, though the card does not list them.
    for name in (CONFIG, ADAPTER_CONFIG, *(TOKENIZER_FILES if card.checksums else ())):
        if name not in card.checksums and (folder / name).exists():
            raise InputError(
                f"{shown_as or local} holds a model that nli-dist saved ({CARD}), and also {name}, which is not part "
                "of that model. Keep each model in a folder of its own."
            )
    with loading("model", str(folder)) as transformers:
        config = transformers.CONFIG_MAPPING[card.encoder_config["model_type"]].from_dict(card.encoder_config)
        tokenizer = read_tokenizer(str(folder), config)
    return Architecture(config, tokenizer)


def assemble(
    card: Card,
    architecture: Architecture,
    weights: Mapping[str, Tensor],
    expert: Expert,
    device: torch.device,
    *,
    lean: bool = False,
) -> TrainedClassifier:
    """A `lean` model keeps `weights` themselves, and so needs no memory of its own. See `Architecture.blank`."""
    with torch.random.fork_rng(devices=[]):  # opening a model leaves the caller's random numbers alone
        options = method_options(MethodSection.parse(card.method), may_import=False)
        method = build_method(options, architecture.blank(card.max_length, hollow=lean), len(card.labels))
    if options.name not in METHODS:
        fit_buffers(method, weights)
    load_state(method, weights, assign=lean)
    set_activations(method, card.activations)
    model = TrainedClassifier(method.to(device), architecture, card.labels, expert, card.aligned_labels, card.debias)
    model.method_name = card.trained_with or options.name
    model.temperatures, model.usual_window, model.columns = card.calibration, card.window, card.columns
    return model


def load_saved(folder: Location, device: torch.device | None = None) -> TrainedClassifier:
    device = device or default_device()
    card = Card.read(folder)
    if missing := missing_files(folder):
        raise InputError(f"The model in {folder} is damaged or incomplete: it lacks {', '.join(missing)}.")
    with folder.on_disk() as local:
        architecture = read_architecture(card, local, folder)
        try:
            weights = safetensors.torch.load_file(local / WEIGHTS)
            expert = _checked_expert(card, local / "expert", device)
            return assemble(card, architecture, weights, expert, device)
        except (OSError, SafetensorError, ValueError) as error:
            raise InputError(f"The model in {folder} is damaged or incomplete: {first_line(error)}") from None


load_model = load_saved
"""The name that models registered by the first release import, where MLflow finds this package before their copy."""


def _checked_expert(card: Card, folder: Path, device: torch.device) -> Expert:
    if card.expert not in (MODEL_EXPERT, *LINEAR_EXPERTS):
        raise ValueError(f"its expert is of the unknown kind '{card.expert}'.")
    try:
        expert = SavedExpert(card.expert, Location(str(folder))).load(device)
    except (SafetensorError, LookupError, ValueError) as error:
        raise ValueError(f"its expert cannot be read: {first_line(error)}") from None
    if isinstance(expert, LinearExpert):
        if not (np.isfinite(expert.weight).all() and np.isfinite(expert.bias).all()):
            raise ValueError("there are NaN or infinite values in its expert's weights.")
        fits = len(expert.bias) == len(card.labels)
    else:
        fits = isinstance(expert, TrainedClassifier) and expert.labels == card.labels
    if not fits:
        raise ValueError("its expert has other labels than the model.")
    return expert
