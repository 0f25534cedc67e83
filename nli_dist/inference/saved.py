"""The `model/` folder: safetensors, the tokenizer and JSON. It needs nothing outside itself. See `docs/formats.md`."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError
from torch import Tensor

from nli_dist.config.schema import MethodSection
from nli_dist.errors import DamagedFile, InputError, check_version, first_line
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import default_device
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.methods import METHODS
from nli_dist.methods.building import build_method, method_options
from nli_dist.models.experts import LINEAR_EXPERTS, Expert, LinearExpert
from nli_dist.models.fitting import WEIGHTS as LINEAR_WEIGHTS
from nli_dist.models.fitting import Predictions, Predictor, predictor, text_predictor
from nli_dist.models.heads import set_activations
from nli_dist.models.pretrained import Architecture, loading, read_tokenizer
from nli_dist.models.weights import fit_buffers, load_state, save_tensors
from nli_dist.storage import Location

FORMAT_VERSION = 3
CARD = "nli_dist.json"
WEIGHTS = "model.safetensors"
MODEL_EXPERT = "model"
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")  # without the second, Transformers guesses at the settings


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
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0
    window: Annotated[int, Field(ge=1)] | None = None
    """The premise's tokens in a window, unless a user says."""
    columns: dict[str, list[str]] = {}
    """The training sets' own names for the premise, the hypothesis and the id. These three came with format 3."""
    expert: str
    """The kind of expert in `expert/`."""
    aligned_labels: dict[str, str]
    fitted: dict[str, Any]

    @staticmethod
    def read(folder: Location) -> "Card":
        try:
            stored = (folder / CARD).read_json()
            check_version(stored.get("format_version"), FORMAT_VERSION, f"The model in {folder}")
            return Card.model_validate(stored)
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
        key = weights_digest(self.folder), Card.read(self.folder).temperature
        return Predictions(key, self._model_predictor, runs_a_model=True)

    def _model_predictor(self) -> Predictor:
        return text_predictor(self.load())

    def copy_to(self, folder: Location) -> None:
        if self.kind == MODEL_EXPERT:
            self.folder.copy_to(folder)
        else:
            (folder / LINEAR_WEIGHTS).write((self.folder / LINEAR_WEIGHTS).read(), durable=True)


def weights_digest(folder: Location) -> str:
    return (folder / WEIGHTS).sha256()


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


def save_model(
    folder: Location, card: Card, weights: Mapping[str, Tensor], architecture: Architecture, expert: SavedExpert
) -> None:
    save_tensors(folder / WEIGHTS, weights)
    with tempfile.TemporaryDirectory() as tokenizer:
        architecture.stock_tokenizer.save_pretrained(tokenizer)
        Location(tokenizer).copy_to(folder)
    expert.copy_to(folder / "expert")
    (folder / CARD).write_json(card.model_dump(mode="json"), durable=True)  # last: it marks the model as whole


def encoder_config(architecture: Architecture) -> dict[str, Any]:
    return json.loads(architecture.config.to_json_string(use_diff=False)) | {"_name_or_path": ""}


def read_architecture(card: Card, folder: Path) -> Architecture:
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
    model.temperature, model.usual_window, model.columns = card.temperature, card.window, card.columns
    return model


def load_saved(folder: Location, device: torch.device | None = None) -> TrainedClassifier:
    device = device or default_device()
    card = Card.read(folder)
    if missing := missing_files(folder):
        raise InputError(f"The model in {folder} is damaged or incomplete: it lacks {', '.join(missing)}.")
    with folder.on_disk() as local:
        try:
            weights = safetensors.torch.load_file(local / WEIGHTS)
            expert = _checked_expert(card, local / "expert", device)
            return assemble(card, read_architecture(card, local), weights, expert, device)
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
