"""CORSAIR (Qian et al. 2021) trains as the baseline does, and subtracts its predictions for masked copies of a pair.

A copy with every token masked shows which labels the model prefers whatever it reads. A copy with only the keywords
masked shows what it concludes from the remaining words. The paper is about single texts, and here both texts of a
pair are masked alike.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nli_dist.config.fields import Fraction
from nli_dist.data.packing import View
from nli_dist.data.tokens import Pairs, PairTokenizer, Ragged
from nli_dist.errors import InputError
from nli_dist.methods.base import Method, MethodOptions, Outputs, TrainingData
from nli_dist.methods.targets import Targets
from nli_dist.models.batch import Batch
from nli_dist.models.heads import Head

_MIXES = {f"mask_{percent}": percent / 100 for percent in (0, 25, 50, 75, 100)}
"""For each rule, the share of the strength that goes to the fully masked copy."""


class CorsairOptions(MethodOptions):
    keyword_share: Fraction = 0.5
    """The share of each text's tokens that count as keywords. The tokens with the highest TF-IDF are taken."""

    @property
    def rules(self) -> tuple[str, ...]:
        return tuple(_MIXES)

    def check_encoder(self, config: Any, tokenizer: PairTokenizer) -> None:
        if tokenizer.mask_id is None:
            raise InputError("corsair needs an encoder with a mask token.")


class Corsair(Method[CorsairOptions]):
    """The prediction is z(pair) − λ₁·z(every token masked) − λ₂·z(keywords masked).

    The rule `mask_M` at strength α has λ₁ = α·M/100 and λ₂ = α − λ₁. So choosing a rule and a strength searches both.
    """

    schema = CorsairOptions

    def build(self) -> None:
        super().build()
        self.token_rows = nn.Buffer(torch.zeros(self.encoder.tokenizer.vocabulary_size + 1, dtype=torch.long))
        """For each token, the number of training pairs that contain it. The last item is the number of all pairs."""

    def fit(self, data: TrainingData) -> dict[str, Any]:
        self.token_rows.copy_(torch.from_numpy(np.append(data.statistics.token_rows, data.statistics.rows)))
        return {}

    def views(self, pairs: Pairs, rules: Collection[str] = ()) -> list[View]:
        views = [View(pairs.premise, pairs.hypothesis)]
        if rules:
            counts = self.token_rows.cpu().numpy()
            idf = np.log((1 + counts[-1]) / (1 + counts[:-1])) + 1
            for share in (1.0, self.options.keyword_share):
                views.append(View(self._masked(pairs.premise, idf, share), self._masked(pairs.hypothesis, idf, share)))
        return views

    def _masked(self, text: Ragged, idf: np.ndarray, share: float) -> Ragged:
        """Return the texts with this share of their tokens masked, starting with the highest TF-IDF."""
        row = np.repeat(np.arange(len(text.lengths)), text.lengths)
        _, same, frequency = np.unique(row * len(idf) + text.values, return_inverse=True, return_counts=True)
        order = np.lexsort((-frequency[same] * idf[text.values], row))
        keywords = order[np.arange(len(row)) - text.starts[row] < np.ceil(share * text.lengths)[row]]
        values = text.values.copy()
        values[keywords] = self.encoder.tokenizer.mask_id
        return Ragged(values, text.lengths)

    def forward(self, batch: Batch) -> Outputs:
        names = ("logits", "blank_logits", "context_logits")
        return dict(zip(names, self.head(self.encoder(batch)).unbind(), strict=False))

    def plain_head(self) -> Head | None:
        return self.head

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        return {"loss": targets.cross_entropy(outputs["logits"])}

    def rule_logits(self, outputs: Mapping[str, Tensor], rule: str) -> tuple[Tensor, Tensor]:
        return outputs["logits"], torch.lerp(outputs["context_logits"], outputs["blank_logits"], _MIXES[rule])
