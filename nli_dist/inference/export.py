"""A trained model as a stock Transformers classifier."""

import copy
from pathlib import Path

from nli_dist.errors import InputError, RunError, first_line
from nli_dist.evaluation.debias import NONE, Debias
from nli_dist.inference.classifier import TrainedClassifier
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
    place = STOCK_HEADS.get(kind)
    if place is None or place.fixed_activation not in (None, head.activation):
        raise InputError(
            f"The stock {kind} classifier has another kind of head than this model's, so its logits would differ."
        )
    config = copy.deepcopy(encoder.model.config)
    config.problem_type = None  # the encoder may have come from a regression
    if place.fixed_activation is None:
        config.pooler_hidden_act, config.pooler_hidden_size = head.activation, encoder.width
    config.id2label, config.label2id = dict(enumerate(model.labels)), {name: i for i, name in enumerate(model.labels)}
    with loading("classifier", kind) as transformers:
        stock = transformers.AutoModelForSequenceClassification.from_config(config)
    parts = {stock.base_model_prefix: encoder.model, place.dense: head.dense, place.out: head.out}
    stock.load_state_dict(
        {f"{prefix}.{name}": value for prefix, part in parts.items() for name, value in part.state_dict().items()}
    )
    tokenizer = copy.deepcopy(model.architecture.stock_tokenizer)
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
