"""A trained model as a stock Transformers classifier."""

import copy
from pathlib import Path

from nli_dist.errors import InputError
from nli_dist.evaluation.debias import NONE, Debias
from nli_dist.inference.classifier import TrainedClassifier
from nli_dist.models.pretrained import loading

# Each stock classifier's two linear layers, and the activation between them.
_STOCK_HEADS = {
    "bert": ("bert.pooler.dense", "tanh", "classifier"),
    "roberta": ("classifier.dense", "tanh", "classifier.out_proj"),
    "xlm-roberta": ("classifier.dense", "tanh", "classifier.out_proj"),
    "electra": ("classifier.dense", "gelu", "classifier.out_proj"),
    "distilbert": ("pre_classifier", "relu", "classifier"),
}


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
    if kind not in _STOCK_HEADS or _STOCK_HEADS[kind][1] != head.activation:
        raise InputError(
            f"The stock {kind} classifier has another kind of head than this model's, so its logits would differ."
        )
    dense, _, out = _STOCK_HEADS[kind]
    config = copy.deepcopy(encoder.model.config)
    config.id2label, config.label2id = dict(enumerate(model.labels)), {name: i for i, name in enumerate(model.labels)}
    with loading("classifier", kind) as transformers:
        stock = transformers.AutoModelForSequenceClassification.from_config(config)
    parts = {stock.base_model_prefix: encoder.model, dense: head.dense, out: head.out}
    stock.load_state_dict(
        {f"{prefix}.{name}": value for prefix, part in parts.items() for name, value in part.state_dict().items()}
    )
    tokenizer = copy.deepcopy(model.architecture.stock_tokenizer)
    tokenizer.model_max_length = encoder.max_length  # so that truncation=True cuts where training did
    stock.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
