"""Where each Transformers sequence classifier keeps the two linear layers that our `Head` has."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StockHead:
    """The names of the layers within the classifier, and the activation between them."""

    dense: str
    out: str
    fixed_activation: str | None
    """None where the config chooses it, in `pooler_hidden_act`."""

    def activation(self, config: Any) -> str:
        return self.fixed_activation or config.pooler_hidden_act


_ROBERTA = StockHead("classifier.dense", "classifier.out_proj", "tanh")
_DEBERTA = StockHead("pooler.dense", "classifier", None)
STOCK_HEADS = {
    "albert": StockHead("albert.pooler", "classifier", "tanh"),
    "bert": StockHead("bert.pooler.dense", "classifier", "tanh"),
    "camembert": _ROBERTA,
    "deberta": _DEBERTA,
    "deberta-v2": _DEBERTA,
    "distilbert": StockHead("pre_classifier", "classifier", "relu"),
    "electra": StockHead("classifier.dense", "classifier.out_proj", "gelu"),
    "mpnet": _ROBERTA,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
}
