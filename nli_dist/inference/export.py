"""Export a model as a plain Transformers classifier, or as an ONNX file."""

import copy
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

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
from nli_dist.wording import argument

_DISTIL = "A student trained with method.name=distill learns its answers, rule and all, and needs one pass."


def export_model(model: Classifier, debias: Debias, folder: Path, onnx: str | None = None) -> float:
    """Write the model to a folder, test the result, and return the largest difference in a probability.

    `onnx` is the precision of the ONNX file to write. If it is None, a Transformers classifier is written.
    """
    if model.merged is not None:
        raise InputError("Two of this model's labels have one name, which an exported classifier cannot add up.")
    converted = _from_trained(model, debias) if isinstance(model, TrainedClassifier) else _from_stock(model)
    stock, tokenizer, segments = converted
    stock.config.id2label = dict(enumerate(model.labels))
    stock.config.label2id = {name: index for index, name in enumerate(model.labels)}
    tokenizer.model_max_length = model.max_length  # so that truncation=True cuts where the model does
    inputs = ["input_ids", "token_type_ids", "attention_mask"] if segments else ["input_ids", "attention_mask"]
    settings = {"model_input_names": inputs, "padding_side": "right", "truncation_side": tokenizer.truncation_side}
    tokenizer.init_kwargs |= settings  # Transformers saves only the settings that are in `init_kwargs`
    vars(tokenizer).update(settings)
    try:
        with quietly():
            (stock.config if onnx else stock).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
    except Exception as error:  # on a full disk, safetensors raises its own error, and `tokenizers` a bare Exception
        raise RunError(f"Cannot write the exported model in {folder}: {first_line(error)}") from None
    with loading("exported model", str(folder)):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        if onnx:
            stock.set_attn_implementation("eager")  # a trace of the fused kernel would drop the attention mask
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
    tokenizer, config = copy.deepcopy(model.architecture.stock_tokenizer), copy.deepcopy(model.network.config)
    if tokenizer.pad_token is None:
        raise InputError("This classifier's tokenizer has no padding token, which a batch needs. Give it one.")
    with loading("classifier", config.model_type):
        stock = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    stock.load_state_dict(model.network.state_dict())
    return stock, tokenizer, model.segments


def _from_trained(model: TrainedClassifier, debias: Debias) -> tuple[Any, Any, bool]:
    """Return a Transformers classifier with the temperature built in, its tokenizer, and whether it takes segment ids."""
    encoder, head = model.method.encoder, model.method.plain_head()
    model_type = encoder.model.config.model_type
    if head is None:
        raise InputError(
            f"This {model.method_name} model does not predict from one pass over the pair and its [CLS] state, so no "
            f"Transformers classifier can hold it. Serve it through MLflow, or use nli_dist.load_model. {_DISTIL}"
        )
    if debias.rule != NONE and debias.strength:
        raise InputError(
            f"This model subtracts a second prediction (the rule '{debias.rule}'), which an export cannot do. "
            f"{argument('--rule', 'none')} exports it without that. {_DISTIL}"
        )
    head = copy.deepcopy(head)
    for tensor in head.out.parameters():
        tensor.data /= model.temperatures.at(Debias())
    config, stock_head = copy.deepcopy(encoder.model.config), STOCK_HEADS.get(model_type)
    if stock_head is None or not stock_head.make_room(config, head, encoder.summary):
        raise InputError(f"Transformers' {model_type} classifier has another kind of head, so its logits would differ.")
    vars(config).pop(SUMMARY_KEY, None)
    config.problem_type = None  # the encoder may have come from a regression model
    tokenizer = copy.deepcopy(model.architecture.stock_tokenizer)
    if encoder.summary == "last":  # the stock classifier finds the last token by the padding after it
        tokenizer.pad_token = _padding(tokenizer, encoder.tokenizer.pair.specials[-1])
        config.pad_token_id = tokenizer.pad_token_id
    config.num_labels = len(model.labels)
    with loading("classifier", model_type):
        stock = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.float32)
    base = {f"{stock.base_model_prefix}.{name}": value for name, value in encoder.model.state_dict().items()}
    stock.load_state_dict(base | stock_head.weights(config, head))
    tokenizer.truncation_side = "right"
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False  # as in training
    return stock, tokenizer, encoder.segments


def _padding(tokenizer: Any, ending: tuple[int, ...]) -> str:
    """Return a special token to pad with. It must not be one of the tokens that end a pair."""
    for token in (tokenizer.pad_token, tokenizer.eos_token, *tokenizer.all_special_tokens):
        if token is not None and tokenizer.convert_tokens_to_ids(token) not in ending:
            return token
    raise InputError("This model's tokenizer has no special token that an exported classifier could pad with.")
