"""Copy weights between our `Head` and the head of each Transformers sequence classifier, in either direction."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nli_dist.data.packing import Summary
from nli_dist.models.heads import LINEAR, NORM_EPSILON, NORMED, Head


@dataclass(frozen=True)
class StockHead:
    """The head of a Transformers classifier: the names of its two linear layers, and the activation between them."""

    dense: str
    out: str
    fixed_activation: str

    def activation(self, config: Any) -> str | None:
        """Return the name that `Head` has for the classifier's activation, or None if it has none."""
        return self.fixed_activation

    def make_room(self, config: Any, head: Head, summary: Summary) -> bool:
        """Change the config so that its classifier can hold this head. Return False if that is not possible."""
        return head.activation == self.activation(config)

    def weights(self, config: Any, head: Head) -> dict[str, Tensor]:
        """Return the head's weights under the names that the classifier uses."""
        parts = {self.dense: head.dense, self.out: head.out}
        return {f"{at}.{name}": value for at, part in parts.items() for name, value in part.state_dict().items()}

    def read(self, stock: Any) -> Head:
        """Return a copy of the classifier's head as a `Head` on the CPU."""
        dense, out = stock.get_submodule(self.dense), stock.get_submodule(self.out)
        head = Head(dense.in_features, dense.out_features, out.out_features, 0.0, self.activation(stock.config) or "")
        head.dense.load_state_dict({"bias": torch.zeros(dense.out_features)} | dense.state_dict())
        head.out.load_state_dict(out.state_dict())
        return head


class _DebertaHead(StockHead):
    """DeBERTa's head, whose activation is set in the config."""

    def activation(self, config: Any) -> str | None:
        return config.pooler_hidden_act

    def make_room(self, config: Any, head: Head, summary: Summary) -> bool:
        config.pooler_hidden_act, config.pooler_hidden_size = head.activation, config.hidden_size
        return head.activation not in (LINEAR, NORMED)


class _ModernBertHead(StockHead):
    """ModernBERT's head, which has a layer norm before its last layer. The norm's weights are folded into that layer."""

    def activation(self, config: Any) -> str | None:
        return NORMED if (config.classifier_activation, config.norm_eps) == ("gelu", NORM_EPSILON) else None

    def make_room(self, config: Any, head: Head, summary: Summary) -> bool:
        config.classifier_activation, config.classifier_bias = "gelu", True
        config.classifier_pooling = "mean" if summary == "all" else "cls"
        return super().make_room(config, head, summary)

    def weights(self, config: Any, head: Head) -> dict[str, Tensor]:
        norm = {"head.norm.weight": torch.ones(config.hidden_size)}
        if config.norm_bias:
            norm["head.norm.bias"] = torch.zeros(config.hidden_size)
        return super().weights(config, head) | norm

    @torch.no_grad()
    def read(self, stock: Any) -> Head:
        head, norm = super().read(stock), stock.head.norm
        if norm.bias is not None:
            head.out.bias.add_(head.out.weight @ norm.bias.cpu())
        head.out.weight.mul_(norm.weight.cpu())
        return head


class _DecoderHead(StockHead):
    """A decoder's head, which is one linear layer without a bias."""

    def make_room(self, config: Any, head: Head, summary: Summary) -> bool:
        return head.activation == LINEAR and not head.out.bias.any()

    def weights(self, config: Any, head: Head) -> dict[str, Tensor]:
        return {f"{self.out}.weight": head.out.weight}

    def read(self, stock: Any) -> Head:
        out = stock.get_submodule(self.out)
        head = Head(out.in_features, out.in_features, out.out_features, 0.0, LINEAR)
        head.out.load_state_dict(head.out.state_dict() | out.state_dict())
        return head


_ROBERTA = StockHead("classifier.dense", "classifier.out_proj", "tanh")
_DEBERTA = _DebertaHead("pooler.dense", "classifier", "gelu")
STOCK_HEADS = {
    "albert": StockHead("albert.pooler", "classifier", "tanh"),
    "bert": StockHead("bert.pooler.dense", "classifier", "tanh"),
    "camembert": _ROBERTA,
    "deberta": _DEBERTA,
    "deberta-v2": _DEBERTA,
    "distilbert": StockHead("pre_classifier", "classifier", "relu"),
    "electra": StockHead("classifier.dense", "classifier.out_proj", "gelu"),
    "modernbert": _ModernBertHead("head.dense", "classifier", NORMED),
    "mpnet": _ROBERTA,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    **dict.fromkeys(("gpt2", "llama", "mistral", "qwen2", "qwen3"), _DecoderHead("", "score", LINEAR)),
}
