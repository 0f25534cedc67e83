"""A model as a stock Transformers classifier, and that as ONNX."""

import copy
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nli_dist.errors import InputError, RunError, first_line
from nli_dist.evaluation.debias import NONE, Debias
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.export_check import check_export, example_inputs
from nli_dist.inference.onnx_file import onnx_runner, write_onnx
from nli_dist.inference.stock import StockClassifier
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.models.encoder import SUMMARY_KEY
from nli_dist.models.pretrained import loading, quietly
from nli_dist.models.stock_heads import STOCK_HEADS
from nli_dist.models.weights import load_pretrained

_DISTIL = "A student trained with method.name=distill learns its answers, rule and all, and needs one pass."


def export_model(model: Classifier, debias: Debias, folder: Path, onnx: str | None = None) -> float:
    """`onnx` is the precision of an ONNX file. Gives the largest difference in a probability that the check found."""
    if model.merged is not None:
        raise InputError("Two of this model's labels have one name, which a stock classifier cannot add up.")
    stock, tokenizer, segments = (
        _from_trained(model, debias) if isinstance(model, TrainedClassifier) else _from_stock(model)
    )
    stock.config.id2label, stock.config.label2id = (
        dict(enumerate(model.labels)),
        {name: i for i, name in enumerate(model.labels)},
    )
    tokenizer.model_max_length = model.max_length  # so that truncation=True cuts where the model does
    inputs = ["input_ids", *["token_type_ids"] * segments, "attention_mask"]
    settings = {"model_input_names": inputs, "padding_side": "right", "truncation_side": tokenizer.truncation_side}
    tokenizer.init_kwargs |= settings  # only what is named there is saved
    vars(tokenizer).update(settings)
    try:
        with quietly():
            (stock.config if onnx else stock).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
    except Exception as error:  # on a full disk, safetensors raises its own error, and `tokenizers` a bare Exception
        raise RunError(f"Cannot write the exported model in {folder}: {first_line(error)}") from None
    with loading("exported model", str(folder)) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        if onnx:
            stock.set_attn_implementation("eager")  # the fused kernel leaves out a mask that the example does not need
        else:
            stock = load_pretrained(transformers.AutoModelForSequenceClassification, str(folder), stock.config)
    if onnx:
        write_onnx(stock.eval(), example_inputs(tokenizer), folder, onnx)
    return check_export(model, tokenizer, onnx_runner(folder) if onnx else partial(_run, stock.eval()), onnx or "fp32")


@torch.inference_mode()
def _run(stock: Any, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    return stock(**{name: torch.from_numpy(values) for name, values in inputs.items()}).logits.numpy()


def _from_stock(model: Classifier) -> tuple[Any, Any, bool]:
    assert isinstance(model, StockClassifier)
    tokenizer, config = copy.deepcopy(model.architecture.stock_tokenizer), copy.deepcopy(model.model.config)
    if tokenizer.pad_token is None:
        raise InputError("This classifier's tokenizer has no padding token, which a batch needs. Give it one.")
    with loading("classifier", config.model_type) as transformers:
        stock = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    stock.load_state_dict(model.model.state_dict())
    return stock, tokenizer, model.segments


def _from_trained(model: TrainedClassifier, debias: Debias) -> tuple[Any, Any, bool]:
    """The classifier, its tokenizer, and whether it reads segment ids. Its last layer holds the temperature."""
    encoder, head = model.method.encoder, model.method.plain_head()
    kind = encoder.model.config.model_type
    if head is None:
        raise InputError(
            f"This {model.method_name} model does not predict from one pass over the pair and its [CLS] state, so no "
            "stock classifier can hold it. Serve it through MLflow, or use nli_dist.load_model. " + _DISTIL
        )
    if debias.rule != NONE and debias.strength:
        raise InputError(
            f"This model subtracts a second prediction (the rule '{debias.rule}'), which a stock classifier cannot do. "
            f"--rule none exports it without that. {_DISTIL}"
        )
    head = copy.deepcopy(head)
    for tensor in head.out.parameters():
        tensor.data /= model.temperatures.at(Debias())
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
    config.num_labels = len(model.labels)
    with loading("classifier", kind) as transformers:
        stock = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    base = {f"{stock.base_model_prefix}.{name}": value for name, value in encoder.model.state_dict().items()}
    stock.load_state_dict(base | place.weights(config, head))
    tokenizer.truncation_side = "right"
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False  # as in training
    return stock, tokenizer, encoder.segments


def _padding(tokenizer: Any, ending: tuple[int, ...]) -> str:
    """A special token to pad with, which is not one that pairs end in."""
    for token in (tokenizer.pad_token, tokenizer.eos_token, *tokenizer.all_special_tokens):
        if token is not None and tokenizer.convert_tokens_to_ids(token) not in ending:
            return token
    raise InputError("This model's tokenizer has no special token that a stock classifier could pad with.")
