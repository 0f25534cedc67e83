"""Any Hugging Face sequence classifier, with its labels matched by name."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Logits
from nli_dist.inference.classifier import Classifier, by_length, default_device
from nli_dist.labels import LETTERS, canonical
from nli_dist.models.pretrained import Architecture, loading

_MOST_TOKENS = 512
_BATCH_ROWS = 32


class StockClassifier(Classifier):
    method_name = "transformers"

    def __init__(self, name: str, labels: Sequence[str] | None = None) -> None:
        """`labels` names the logits, in order, for a model whose config does not."""
        with loading("model", name) as transformers:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if not any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
                raise InputError(f"'{name}' is not a sequence classifier: it has no trained head.")
            self.labels = _labels(name, [config.id2label[index] for index in range(config.num_labels)], labels)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model = transformers.AutoModelForSequenceClassification.from_pretrained(
                name, dtype=torch.float32, weights_only=True, trust_remote_code=False
            )
        self._model = model.to(default_device()).eval()
        self._longest = min(
            Architecture(config, self._tokenizer).longest, self._tokenizer.model_max_length, _MOST_TOKENS
        )

    def _truncated(self, premises: Sequence[str], hypotheses: Sequence[str]) -> int:
        encoded = self._tokenizer(list(premises), list(hypotheses), truncation=True, max_length=self._longest + 1)
        return sum(len(ids) > self._longest for ids in encoded["input_ids"])

    @torch.inference_mode()
    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        batches, restore = by_length(
            np.array([len(p) + len(h) for p, h in zip(premises, hypotheses, strict=True)]), _BATCH_ROWS
        )
        parts = []
        for rows in batches:
            texts = [premises[row] for row in rows], [hypotheses[row] for row in rows]
            inputs = self._tokenizer(
                *texts, padding=True, truncation=True, max_length=self._longest, return_tensors="pt"
            )
            parts.append(self._model(**inputs.to(self._model.device)).logits.cpu())
        return Logits(torch.cat(parts).numpy()[restore], truncated=self._truncated(premises, hypotheses))


def _labels(name: str, own: Sequence[str], given: Sequence[str] | None) -> tuple[str, ...]:
    if given is None and all(re.fullmatch(r"(LABEL_)?\d+", label) for label in own):
        raise InputError(
            f"'{name}' does not name its labels, and models order them differently. "
            "Give the names in the order of its logits, as in --model-labels entailment,neutral,contradiction."
        )
    names = [canonical(label) for label in given or own]
    if len(set(names)) != len(own) or len(names) != len(own):
        raise InputError(f"'{name}' has {len(own)} logits, so it needs {len(own)} different labels.")
    return tuple(LETTERS[label] for label in names) if set(names) <= set(LETTERS) else tuple(names)
