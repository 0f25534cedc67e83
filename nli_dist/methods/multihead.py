"""Multi-head debiasing (Sivakoti) adds heads that predict a pair's artifacts, and a contrastive loss on its hypothesis.

Two regression heads predict the difference in the texts' lengths and their word overlap. The contrastive loss draws
together the hypotheses that have the same label. These extra heads are used only in training.
"""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss, normalize

from nli_dist.config.fields import Number, Positive
from nli_dist.data.corpus import NO_SINGLE_LABEL, REGRESSION_TARGETS
from nli_dist.data.packing import View
from nli_dist.data.tokens import Pairs
from nli_dist.methods.base import Method, MethodOptions, Outputs, TrainingData
from nli_dist.methods.targets import Targets
from nli_dist.models.batch import Batch
from nli_dist.models.heads import Head, reverse_gradient

PROJECTION_WIDTH = 128


class MultiheadOptions(MethodOptions):
    length_weight: Number = 0.05
    """The weight of the loss for predicting the difference in length. 0 removes that head."""
    overlap_weight: Number = 0.05
    """The weight of the loss for predicting the word overlap. 0 removes that head."""
    contrastive_weight: Number = 0.05
    """The weight of the contrastive loss. 0 removes its projection head."""
    temperature: Positive = 1.0
    """The temperature of the contrastive loss."""
    artifact_heads: Literal["predict", "reverse"] = "predict"
    """With `predict`, as published, the two regression heads teach the encoder to keep the artifacts. `reverse`
    reverses their gradient, which teaches it to remove them."""


class Multihead(Method[MultiheadOptions]):
    """The loss is CE(z) + length_weight·MSE(length) + overlap_weight·MSE(overlap) + contrastive_weight·contrastive(e).

    The regression heads read the pair's [CLS] state, and their targets are standardised on the training set. e is a
    projection of the mean state of the hypothesis's tokens.
    """

    schema = MultiheadOptions
    columns = REGRESSION_TARGETS

    def build(self) -> None:
        super().build()
        width = self.encoder.width
        self.artifact_heads = nn.ModuleDict(
            {name: nn.Linear(width, 1) for name in ("length", "overlap") if self._weight(name)}
        )
        self.projection = None
        if self.options.contrastive_weight:
            hypothesis_encoder = nn.Linear(width, width)
            self.projection = nn.Sequential(
                hypothesis_encoder, nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION_WIDTH)
            )
        self.target_mean = nn.Buffer(torch.zeros(2))
        self.target_deviation = nn.Buffer(torch.ones(2))

    def _weight(self, term: str) -> float:
        return getattr(self.options, f"{term}_weight")

    def fit(self, data: TrainingData) -> dict[str, Any]:
        mean, deviation = data.statistics.mean_and_deviation()
        self.target_mean.copy_(torch.from_numpy(mean))
        self.target_deviation.copy_(torch.from_numpy(deviation))
        return {}

    def training_views(self, pairs: Pairs) -> list[View]:
        return [View(pairs.premise, pairs.hypothesis, ("cls",) if self.projection is None else ("cls", "second"))]

    def forward(self, batch: Batch) -> Outputs:
        pair, *hypothesis = self.encoder(batch).unbind()
        outputs = {"logits": self.head(pair)}
        state = reverse_gradient(pair) if self.options.artifact_heads == "reverse" else pair
        outputs |= {name: head(state)[:, 0] for name, head in self.artifact_heads.items()}
        if hypothesis and self.projection is not None:
            outputs["projection"] = self.projection(hypothesis[0])
        return outputs

    def plain_head(self) -> Head | None:
        return self.head

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        artifacts = torch.stack([targets[name] for name in REGRESSION_TARGETS], 1)
        length, overlap = ((artifacts - self.target_mean) / self.target_deviation).unbind(1)
        terms = {
            name: mse_loss(outputs[name], gold)
            for name, gold in (("length", length), ("overlap", overlap))
            if name in outputs
        }
        if "projection" in outputs:
            terms["contrastive"] = contrastive_loss(outputs["projection"], targets.label, self.options.temperature)
        task = targets.cross_entropy(outputs["logits"])
        loss = sum((self._weight(name) * term for name, term in terms.items()), task)
        return {"loss": loss, "task_loss": task, **{f"{name}_loss": term for name, term in terms.items()}}


def contrastive_loss(projections: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al. 2020). A row adds 0 if no other row has its label."""
    unit = normalize(projections, dim=1)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_share = (unit @ unit.T / temperature).masked_fill(itself, torch.finfo(unit.dtype).min).log_softmax(1)
    positives = (labels[:, None] == labels) & ~itself & (labels != NO_SINGLE_LABEL)
    return -(log_share.masked_fill(~positives, 0).sum(1) / positives.sum(1).clamp(min=1)).mean()
