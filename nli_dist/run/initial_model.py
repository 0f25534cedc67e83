"""What `encoder` and `train.init_from` name, as an `Origin` that workers can open.

A study or a search plans many runs from one model. So what is learned by opening a model is remembered, by its content.
"""

import json
import logging
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from nli_dist.arguments.models import is_stock, load_model, locate_saved
from nli_dist.config.schema import Config
from nli_dist.data.tokens import PairTokenizer
from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.content import ModelContent
from nli_dist.inference.initial_model import Origin
from nli_dist.inference.model_labels import ModelLabels, renamed
from nli_dist.inference.saved import CARD, Card, find_model
from nli_dist.io.cache import Cache
from nli_dist.io.storage import Location
from nli_dist.methods.base import MethodOptions
from nli_dist.methods.factory import method_options
from nli_dist.run.folder import RunFolder
from nli_dist.tracking.registry import download, is_mlflow_uri

logger = logging.getLogger("nli_dist")

_REMEMBERED = 8


def find_origin(config: Config, cache: Cache, commits: Mapping[str, str]) -> Origin:
    """The model is opened once here, so that one that would not load whole is refused before a cluster starts."""
    name = config.train.init_from
    if name is None:
        return _encoder(config.encoder, cache, commits)
    if is_stock(name):
        content = ModelContent.of_stock(absolute(name), commits)
        try:
            _, logit_names = open_once(content, json.dumps(config.train.init_labels))
        except InputError as error:
            raise InputError(re.sub(r"--model-labels ([\w,]+)", r"train.init_labels=[\1]", str(error))) from None
        origin = Origin(content.name, None, logit_names, content)
        replaced = name
    else:
        saved = saved_copy(name, cache)
        card, given = Card.read(saved), config.train.init_labels
        labels = card.labels if given is None else renamed(name, card.labels, given)
        origin = Origin(saved.uri, saved, labels, ModelContent.of_saved(saved))
        replaced = card.encoder
        offered = method_options(config.method).rules if config.debias.rule == "auto" else [config.debias.rule]
        if card.debias.strength and card.debias.rule not in offered:
            logger.warning(
                "%s predicts with the rule '%s' at %g. This run starts from its weights, and has its own `debias`.",
                name,
                card.debias.rule,
                card.debias.strength,
            )
    assert origin.head_labels is not None
    if len(set(origin.head_labels)) < len(origin.head_labels):
        raise InputError("train.init_labels gives two of the model's labels one name. Each needs its own.")
    if config.encoder != Config.model_fields["encoder"].default and absolute(config.encoder) != absolute(replaced):
        logger.warning("encoder=%s is not used: the run starts from train.init_from=%s.", config.encoder, name)
    _check_network(origin)
    return origin


def tokenizer_of(origin: Origin, max_length: int, options: MethodOptions) -> PairTokenizer:
    """The origin's tokenizer, if its encoder suits the length and the method."""
    tokenizer, longest, config = _inspect(origin)
    if max_length > longest:
        raise InputError(f"data.max_length={max_length} is more than the {longest} tokens that {origin.name} takes.")
    options.check_encoder(config, tokenizer)
    return tokenizer


def open_model(content: ModelContent, labels: ModelLabels | None) -> Classifier:
    with content.opened():
        return load_model(content.name, labels=labels)


@lru_cache(maxsize=_REMEMBERED)
def open_once(content: ModelContent, labels: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A classifier's labels, and the name of each of its logits. `labels` renames them, and is JSON."""
    model = open_model(content, json.loads(labels))
    return model.labels, tuple(model.labels[place] for place in model.merged or range(len(model.labels)))


@lru_cache(maxsize=_REMEMBERED)
def _check_network(origin: Origin) -> None:
    origin.network()


@lru_cache(maxsize=_REMEMBERED)
def _inspect(origin: Origin) -> tuple[PairTokenizer, int, Any]:
    architecture = origin.architecture()
    return architecture.tokenizer, architecture.longest, architecture.config


def _encoder(name: str, cache: Cache, commits: Mapping[str, str]) -> Origin:
    if is_mlflow_uri(name) or (not is_stock(name) and _holds_a_run(Location.of(name))):
        saved = saved_copy(name, cache)
        return Origin(saved.uri, saved, content=ModelContent.of_saved(saved))
    return Origin(absolute(name), content=ModelContent.of_stock(absolute(name), commits, "encoder"))


def _holds_a_run(where: Location) -> bool:
    return not where.is_local or find_model(where) is not None or RunFolder(where).config.exists()


def absolute(name: str) -> str:
    """Workers have another working directory."""
    return Location.of(name).path if Path(name).expanduser().is_dir() else name


def saved_copy(name: str, cache: Cache) -> Location:
    """A registered model is copied to the cache, since workers never talk to MLflow."""
    if not is_mlflow_uri(name):
        return locate_saved(name)
    with download(name) as folder:

        def build(entry: Location) -> dict[str, Any]:
            folder.copy_to(entry / "model", last=CARD)
            return {"source": name}

        return cache.entry("models", ("registered", ModelContent.of_saved(folder).digest), build)[0] / "model"
