"""A trained model as a stock Transformers classifier."""

import copy
from pathlib import Path
from typing import Any

import torch

from nli_dist.errors import InputError, RunError, first_line
from nli_dist.evaluation.debias import NONE, Debias
from nli_dist.inference.classifier import TrainedClassifier
from nli_dist.models.encoder import SUMMARY_KEY
from nli_dist.models.pretrained import loading, quietly
from nli_dist.models.stock_heads import STOCK_HEADS


def export_model(model: TrainedClassifier, debias: Debias, folder: Path) -> None:
    encoder, head = model.method.encoder, model.method.plain_head()
    kind = encoder.model.config.model_type
    if head is None:
        raise InputError(
            f"This {model.method_name} model does not predict from one pass over the pair and its [CLS] state, so no "
            "stock classifier can hold it. Serve it through MLflow, or use nli_dist.load_model."
        )
    if debias.rule != NONE and debias.strength:
        raise InputError(
            f"This model subtracts a second prediction (the rule '{debias.rule}'), which a stock classifier cannot do. "
            "--rule none exports it without that."
        )
    if model.merged is not None:
        raise InputError("Two of this model's labels have one name, which a stock classifier cannot add up.")
    config, place = copy.deepcopy(encoder.model.config), STOCK_HEADS.get(kind)
    if place is None or not place.make_room(config, head, encoder.summary):
        raise InputError(
            f"The stock {kind} classifier has another kind of head than this model's, so its logits would differ."
        )
    vars(config).pop(SUMMARY_KEY, None)
    config.problem_type = None  # the encoder may have come from a regression
    tokenizer = copy.deepcopy(model.architecture.stock_tokenizer)
    if encoder.summary == "last":  # the stock classifier finds the last token by the padding after it
        tokenizer.pad_token = _padding(tokenizer, encoder.tokenizer.pair.specials[-1])
        config.pad_token_id = tokenizer.pad_token_id
    config.id2label, config.label2id = dict(enumerate(model.labels)), {name: i for i, name in enumerate(model.labels)}
    with loading("classifier", kind) as transformers:
        stock = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    base = {f"{stock.base_model_prefix}.{name}": value for name, value in encoder.model.state_dict().items()}
    stock.load_state_dict(base | place.weights(config, head))
    tokenizer.model_max_length = encoder.max_length  # so that truncation=True cuts where training did
    inputs = ["input_ids", *["token_type_ids"] * encoder.segments, "attention_mask"]
    settings = {"model_input_names": inputs, "padding_side": "right", "truncation_side": "right"}
    tokenizer.init_kwargs |= settings  # only what is named there is saved
    vars(tokenizer).update(settings)
    try:
        with quietly():
            stock.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
    except Exception as error:  # on a full disk, safetensors raises its own error, and `tokenizers` a bare Exception
        raise RunError(f"Cannot write the exported model in {folder}: {first_line(error)}") from None


def _padding(tokenizer: Any, ending: tuple[int, ...]) -> str:
    """A special token to pad with, which is not one that pairs end in."""
    for token in (tokenizer.pad_token, tokenizer.eos_token, *tokenizer.all_special_tokens):
        if token is not None and tokenizer.convert_tokens_to_ids(token) not in ending:
            return token
    raise InputError("This model's tokenizer has no special token that a stock classifier could pad with.")
