"""The model families that run on packed tokens, by Transformers' `model_type`. Any other encoder runs padded."""

from typing import Any

from nli_dist.models.families.base import Family
from nli_dist.models.families.bert import Bert, Electra, Roberta
from nli_dist.models.families.deberta import Deberta
from nli_dist.models.families.distilbert import DistilBert
from nli_dist.models.families.gpt2 import Gpt2
from nli_dist.models.families.llama import Llama, Mistral, Qwen
from nli_dist.models.families.modernbert import ModernBert

FAMILIES: dict[str, type[Family]] = {
    "bert": Bert,
    "deberta-v2": Deberta,
    "distilbert": DistilBert,
    "electra": Electra,
    "gpt2": Gpt2,
    "llama": Llama,
    "mistral": Mistral,
    "modernbert": ModernBert,
    "qwen2": Qwen,
    "qwen3": Qwen,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
}


def packed_family(config: Any) -> type[Family] | None:
    """Return the `Family` that can run a model with this config on packed tokens, or None if there is none."""
    family = FAMILIES.get(config.model_type)
    return family if family is not None and family.runs(config) else None
