"""What `encoder` and `train.init_from` name, as an `Origin` that workers can open."""

import hashlib
import logging
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from nli_dist.arguments.models import is_stock, locate_saved
from nli_dist.config.schema import Config
from nli_dist.data.cache import Cache
from nli_dist.data.tokens import PairTokenizer
from nli_dist.errors import InputError
from nli_dist.inference.model_labels import renamed
from nli_dist.inference.origin import Origin
from nli_dist.inference.saved import CARD, Card, find_model, weights_digest
from nli_dist.inference.stock import StockClassifier
from nli_dist.methods.base import MethodOptions
from nli_dist.methods.building import method_options
from nli_dist.storage import Location
from nli_dist.tracking.registry import download, is_mlflow_uri
from nli_dist.training.folder import RunFolder

logger = logging.getLogger("nli_dist")


def find_origin(config: Config, cache: Cache) -> Origin:
    """The model is opened once here, so that one that would not load whole is refused before a cluster starts."""
    name = config.train.init_from
    if name is None:
        return _encoder(config.encoder, cache)
    if is_stock(name):
        path = absolute(name)
        try:
            stock = StockClassifier(path, config.train.init_labels)
        except InputError as error:
            raise InputError(re.sub(r"--model-labels ([\w,]+)", r"train.init_labels=[\1]", str(error))) from None
        origin = Origin(
            path, head_labels=tuple(stock.labels[place] for place in stock.merged or range(len(stock.labels)))
        )
        replaced = name
    else:
        saved = saved_copy(name, cache)
        card, given = Card.read(saved), config.train.init_labels
        origin = Origin(saved.uri, saved, card.labels if given is None else renamed(name, card.labels, given))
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
    origin.network()
    return origin


def tokenizer_of(origin: Origin, max_length: int, options: MethodOptions) -> PairTokenizer:
    """The origin's tokenizer, if its encoder suits the length and the method."""
    is_hub_name = origin.saved is None and not Path(origin.name).exists()
    tokenizer, longest, config = (_inspect if is_hub_name else _inspect.__wrapped__)(origin)
    if max_length > longest:
        raise InputError(f"data.max_length={max_length} is more than the {longest} tokens that {origin.name} takes.")
    options.check_encoder(config, tokenizer)
    return tokenizer


@lru_cache(maxsize=4)
def _inspect(origin: Origin) -> tuple[PairTokenizer, int, Any]:
    architecture = origin.architecture()
    return architecture.tokenizer, architecture.longest, architecture.config


def _encoder(name: str, cache: Cache) -> Origin:
    if is_mlflow_uri(name) or (not is_stock(name) and _holds_a_run(Location.of(name))):
        saved = saved_copy(name, cache)
        return Origin(saved.uri, saved)
    return Origin(absolute(name))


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

        key = weights_digest(folder), hashlib.sha256((folder / CARD).read()).hexdigest()
        return cache.entry("models", key, build)[0] / "model"
