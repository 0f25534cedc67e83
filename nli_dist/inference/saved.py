"""Read and write the `model/` folder, which holds safetensors, the tokenizer and JSON. See `docs/formats.md`.

Every earlier format is read here too, but only the current format is written.
"""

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
import transformers
from pydantic import BaseModel, Field, StringConstraints
from safetensors import SafetensorError
from torch import Tensor

from nli_dist.config.schema import MethodSection
from nli_dist.errors import DamagedFile, InputError, check_version, first_line
from nli_dist.evaluation.calibration import Temperatures
from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.support import OperatingPoint
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.io.storage import Location
from nli_dist.methods import METHODS
from nli_dist.methods.factory import build_method, method_options
from nli_dist.models.adapters import ADAPTER_CONFIG
from nli_dist.models.devices import default_device
from nli_dist.models.expert_cache import WEIGHTS as LINEAR_WEIGHTS
from nli_dist.models.expert_cache import Predictions, predictor, text_predictor
from nli_dist.models.experts import FEATURES, Expert, LinearExpert
from nli_dist.models.heads import set_activations
from nli_dist.models.model_files import CARD, CONFIG, TOKENIZER_FILES, without_hub_attention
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
    """The content of `nli_dist.json`: everything about a saved model except its weights and its tokenizer."""

    format_version: int = FORMAT_VERSION
    encoder: str
    encoder_config: dict[str, Any]
    method: dict[str, Any]
    """The settings of the method that builds the model's network."""
    trained_with: str | None = None
    """The recipe's `method.name`, which is only shown to users. Format 1 has neither this nor `activations`."""
    activations: dict[str, str] = {}
    """The activation function of each head, by the head's name in the network."""
    labels: tuple[str, ...]
    max_length: int
    debias: Debias
    temperature: _Temperature = 1.0
    """The temperature for `debias`, and for any rule that is not in `temperatures`."""
    temperatures: dict[str, dict[float, _Temperature]] = {}
    """The fitted temperatures, by rule and then by strength. Formats 1 to 3 have none."""
    window: Annotated[int, Field(ge=1)] | None = None
    """The default number of premise tokens in a window."""
    operating_point: OperatingPoint | None = None
    """The calibration of support over a whole document, and its thresholds. It is None if none was fitted."""
    ignores_unrelated: bool = False
    """Whether the model was trained on unrelated premises, and then called no unrelated text a contradiction."""
    columns: dict[str, list[str]] = {}
    """The names that the premise, hypothesis and id columns had in the training sets."""
    label_mappings: list[dict[str, str]] = []
    """How the labels in the training files were renamed to `labels`."""
    expert: str
    """The kind of expert in `expert/`."""
    aligned_labels: dict[str, str]
    fitted: dict[str, Any]
    checksums: dict[_FileName, str] = {}
    """The SHA-256 of each of the model's other files. Formats 1 to 3 have none."""

    @property
    def calibration(self) -> Temperatures:
        table = self.temperatures
        fitted = {Debias(rule, strength): value for rule in table for strength, value in table[rule].items()}
        if self.debias in fitted:
            fitted[self.debias] = self.temperature
        return Temperatures(self.temperature, fitted)

    def calibrated(self, debias: Debias, temperatures: Temperatures) -> "Card":
        """Return a copy of the card with this debiasing and these temperatures."""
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
    """The location of a stored expert, which is either the weights of a linear model or a whole saved model."""

    kind: str
    folder: Location

    def load(self, device: torch.device | None = None) -> Expert:
        if self.kind == MODEL_EXPERT:
            return load_saved(self.folder, device)
        return LinearExpert.from_bytes(self.kind, (self.folder / LINEAR_WEIGHTS).read())

    def predictions(self) -> Predictions:
        """Return the recipe for the expert's predictions on rows that it was not fitted on."""
        if self.kind != MODEL_EXPERT:
            return Predictions((self.folder.name,), partial(predictor, self.kind, self.folder))
        return Predictions((model_digest(self.folder),), lambda: text_predictor(self.load()), runs_a_model=True)

    def files(self) -> dict[str, Location]:
        """Return the expert's files, by the names that they get in the folder of a model that uses this expert."""
        names = [*_file_names(self.folder), CARD] if self.kind == MODEL_EXPERT else [LINEAR_WEIGHTS]
        return {f"expert/{name}": self.folder / name for name in names}


def weights_digest(folder: Location) -> str:
    return (folder / WEIGHTS).sha256()


def model_digest(folder: Location) -> str:
    """Return a digest of all of a saved model's files. If the card lists their checksums, only the card is read."""
    names = [CARD] if Card.read(folder).checksums else [CARD, *_file_names(folder)]
    return hashlib.sha256(json.dumps({name: (folder / name).sha256() for name in names}).encode()).hexdigest()


def _file_names(folder: Location) -> list[str]:
    """Return the names of a saved model's files, except its card."""
    if checksums := Card.read(folder).checksums:
        return list(checksums)
    names = (file.uri.removeprefix(f"{folder}/") for file in folder.children(recursive=True))
    return [name for name in names if name != CARD and "/." not in f"/{name}"]


def find_model(where: Location) -> Location | None:
    """Return the model's folder within a run's folder, or `where` itself if it is a model's folder, or else None."""
    return next((folder for folder in (where, where / "model") if (folder / CARD).exists()), None)


def missing_files(folder: Location) -> list[str]:
    missing = [name for name in (CARD, WEIGHTS, *_TOKENIZER) if not (folder / name).exists()]
    expert = folder / "expert"
    if (expert / CARD).exists() or (expert / WEIGHTS).exists():
        return missing + [f"expert/{name}" for name in missing_files(expert)]
    return missing if (expert / LINEAR_WEIGHTS).exists() else [*missing, f"expert/{LINEAR_WEIGHTS}"]


def check_model(folder: Location) -> None:
    """Raise `DamagedFile`, naming the file, unless the card is readable and every file matches its checksum."""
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
    """Write a model in the current format. `extra_files` are copied in under their keys, and become part of the model."""
    checksums = {WEIGHTS: save_tensors(folder / WEIGHTS, weights)}
    with tempfile.TemporaryDirectory() as scratch:
        architecture.stock_tokenizer.save_pretrained(scratch)
        written = Location(scratch).children(recursive=True)
        tokenizer = {file.uri.removeprefix(f"{scratch}/"): file for file in written}
        checksums |= _copy_files({**tokenizer, **expert.files(), **(extra_files or {})}.items(), folder)
    _write_card(folder, card, checksums)


def copy_model(source: Location, folder: Location, card: Card) -> None:
    """Copy a saved model of any format, and give the copy this card, in the current format."""
    checksums = _copy_files(((name, source / name) for name in _file_names(source)), folder)
    # The checksums in the source's card take priority, so that a copy of a damaged file still fails its check.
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
    """Write the card. This must come last, because a folder with a card is taken to hold a complete model."""
    card = card.model_copy(update={"format_version": FORMAT_VERSION, "checksums": dict(sorted(checksums.items()))})
    (folder / CARD).write_json(card.model_dump(mode="json"), durable=True)


def encoder_config(architecture: Architecture) -> dict[str, Any]:
    return json.loads(architecture.config.to_json_string(use_diff=False)) | {"_name_or_path": ""}


def read_architecture(card: Card, folder: Path, shown_as: Location | None = None) -> Architecture:
    """Check all of a saved model's files, then load its config and tokenizer. Every use of a saved model starts here.

    If `folder` is a downloaded copy, `shown_as` is the original location, which errors then name.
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
    with loading("model", str(folder)):
        config = transformers.CONFIG_MAPPING[card.encoder_config["model_type"]].from_dict(card.encoder_config)
        tokenizer = read_tokenizer(str(folder), config)
    return Architecture(without_hub_attention(config), tokenizer)


def assemble(
    card: Card,
    architecture: Architecture,
    weights: Mapping[str, Tensor],
    expert: Expert,
    device: torch.device,
    *,
    lean: bool = False,
) -> TrainedClassifier:
    """Build a classifier from its parts. With `lean`, it uses the tensors in `weights` directly, without a copy."""
    with torch.random.fork_rng(devices=[]):  # loading a model must not change the caller's random state
        options = method_options(MethodSection.parse(card.method), may_import=False)
        method = build_method(options, architecture.blank(card.max_length, hollow=lean), len(card.labels))
    if options.name not in METHODS:
        fit_buffers(method, weights)
    load_state(method, weights, assign=lean)
    set_activations(method, card.activations)
    model = TrainedClassifier(method.to(device), architecture, card.labels, expert, card.aligned_labels, card.debias)
    model.method_name = card.trained_with or options.name
    model.temperatures, model.default_window, model.columns = card.calibration, card.window, card.columns
    model.operating_point, model.ignores_unrelated = card.operating_point, card.ignores_unrelated
    model.label_mappings = card.label_mappings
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


def _checked_expert(card: Card, folder: Path, device: torch.device) -> Expert:
    if card.expert not in (MODEL_EXPERT, *FEATURES):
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
