"""Find and check the model that a run starts from, which `encoder` or `train.init_from` names.

A study or a search plans many runs from one model, so the results of opening a model are cached by its content.
"""

import json
import logging
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from nli_dist.arguments.models import is_stock, load_model, locate_saved
from nli_dist.config.schema import Config
from nli_dist.data.tokens import PairLimit, PairTokenizer
from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.content import ModelContent
from nli_dist.inference.initial_model import Origin
from nli_dist.inference.model_labels import ModelLabels, ModelLabelsError, renamed
from nli_dist.inference.saved import CARD, Card, find_model
from nli_dist.io.cache import Cache
from nli_dist.io.storage import Location, is_bucket_uri
from nli_dist.methods.base import MethodOptions
from nli_dist.methods.factory import method_options
from nli_dist.models.pretrained import Architecture
from nli_dist.run.folder import RunFolder
from nli_dist.tracking.registry import download, is_mlflow_uri

logger = logging.getLogger("nli_dist")

_CACHED_MODELS = 8


def find_origin(config: Config, cache: Cache, commits: Mapping[str, str]) -> Origin:
    """Return the model that a run starts from. It is opened here, so a bad one is refused before a cluster starts."""
    name = config.train.init_from
    if name is None:
        return _encoder(config.encoder, cache, commits)
    try:
        origin, encoder = _classifier(name, config, cache, commits)
    except ModelLabelsError as error:
        raise error.for_setting("train.init_labels") from None
    assert origin.head_labels is not None
    if len(set(origin.head_labels)) < len(origin.head_labels):
        raise InputError("train.init_labels gives the same name to two of the model's labels. They must differ.")
    if config.encoder != Config.model_fields["encoder"].default and absolute_name(config.encoder) != absolute_name(
        encoder
    ):
        logger.warning("encoder=%s is not used: the run starts from train.init_from=%s.", config.encoder, name)
    _check_network(origin)
    return origin


def _classifier(name: str, config: Config, cache: Cache, commits: Mapping[str, str]) -> tuple[Origin, str]:
    """Return the model that `train.init_from` names, and the name of its encoder."""
    new_labels = config.train.init_labels
    if is_stock(name):
        content = ModelContent.of_stock(absolute_name(name), commits)
        return Origin(content.name, None, describe(content, json.dumps(new_labels)).logit_names, content), name
    saved = saved_model_folder(name, cache)
    card = Card.read(saved)
    labels = card.labels if new_labels is None else renamed(name, card.labels, new_labels)
    rules = method_options(config.method).rules if config.debias.rule == "auto" else [config.debias.rule]
    if card.debias.strength and card.debias.rule not in rules:
        logger.warning(
            "%s predicts with the rule '%s' at %g. This run takes only its weights, and follows the recipe's `debias`.",
            name,
            card.debias.rule,
            card.debias.strength,
        )
    return Origin(saved.uri, saved, labels, ModelContent.of_saved(saved)), card.encoder


def checked_tokenizer(origin: Origin, max_length: int, options: MethodOptions) -> PairTokenizer:
    """Return the initial model's tokenizer, after checking that its encoder suits `max_length` and the method."""
    architecture = _architecture(origin)
    tokenizer, longest = architecture.tokenizer, architecture.longest
    if max_length > longest:
        raise InputError(f"data.max_length={max_length} is more than the {longest} tokens that {origin.name} takes.")
    options.check_encoder(architecture.config, tokenizer)
    return tokenizer


def longest_pair(origin: Origin, max_length: int) -> int:
    """Return the length up to which the run's model will read a pair in one pass, if it cannot be split."""
    return _architecture(origin).longest_pair(max_length)


def open_model(content: ModelContent, labels: ModelLabels | None) -> Classifier:
    with content.opened():
        return load_model(content.name, labels=labels)


class Description(NamedTuple):
    labels: tuple[str, ...]
    logit_names: tuple[str, ...]
    """The label of each logit."""
    limit: PairLimit | None
    """The length that the model reads at once, unless its tokenizer is written in Python."""


@lru_cache(maxsize=_CACHED_MODELS)
def describe(content: ModelContent, labels: str) -> Description:
    """Return what a plan needs to know of a classifier. `labels` is the user's renaming, as JSON."""
    model = open_model(content, json.loads(labels))
    names = tuple(model.labels[place] for place in model.merged or range(len(model.labels)))
    is_fast = hasattr(model.architecture.stock_tokenizer, "backend_tokenizer")
    return Description(
        model.labels, names, PairLimit(model.architecture.tokenizer, model.max_length) if is_fast else None
    )


@lru_cache(maxsize=_CACHED_MODELS)
def _check_network(origin: Origin) -> None:
    origin.network()


@lru_cache(maxsize=_CACHED_MODELS)
def _architecture(origin: Origin) -> Architecture:
    return origin.architecture()


def _encoder(name: str, cache: Cache, commits: Mapping[str, str]) -> Origin:
    if is_mlflow_uri(name) or (not is_stock(name) and _holds_a_run(Location.of(name))):
        saved = saved_model_folder(name, cache)
        return Origin(saved.uri, saved, content=ModelContent.of_saved(saved))
    return Origin(absolute_name(name), content=ModelContent.of_stock(absolute_name(name), commits, "encoder"))


def _holds_a_run(where: Location) -> bool:
    return not where.is_local or find_model(where) is not None or RunFolder(where).config.exists()


def absolute_name(name: str) -> str:
    """Return a folder's absolute path, since workers have another working directory. Other names are left as they are."""
    return Location.of(name).uri if is_bucket_uri(name) or Path(name).expanduser().is_dir() else name


def saved_model_folder(name: str, cache: Cache) -> Location:
    """Return a saved model's folder. A registered model is copied to the cache, since workers never talk to MLflow."""
    if not is_mlflow_uri(name):
        return locate_saved(name)
    with download(name) as folder:

        def build(entry: Location) -> dict[str, Any]:
            folder.copy_to(entry / "model", last=CARD)
            return {"source": name}

        return cache.entry("models", ("registered", ModelContent.of_saved(folder).digest), build)[0] / "model"
