"""LDCRN (Zhang et al.) subtracts what the model would predict from the hypothesis if the premise said nothing.

The name stands for label-aware debiased causal reasoning network. One encoder reads the pair. It also reads the
hypothesis after one "label vector" for each label, which sums up the hypothesis words that are typical of that label.
A head fuses the two states into a prediction. To debias it, the model predicts again with a "void premise", the mean
vector of many premises, and subtracts that prediction. `docs/methods.md` lists our choices where the paper is silent.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from nli_dist.config.fields import AtLeastOne, Fraction, Number, Text
from nli_dist.data.packing import View, soft_tokens
from nli_dist.data.tokens import Pairs, PairTokenizer, Ragged
from nli_dist.errors import InputError
from nli_dist.methods.base import Method, MethodOptions, Outputs, TrainingData
from nli_dist.methods.targets import Targets
from nli_dist.models.batch import Batch
from nli_dist.models.encoder import Encoder
from nli_dist.models.families import packed_family
from nli_dist.models.heads import LINEAR, NORMED, Head
from nli_dist.text.words import COUNT_FLOOR, SMOOTHING


class LdcrnOptions(MethodOptions):
    pair_weight: Fraction = Field(0.5, alias="lambda")
    """The weight λ of the pair head's loss, from 0 to 1. The hypothesis head's loss has the weight 1 − λ."""
    top_k: AtLeastOne = 50
    """How many hypothesis words make up each label vector. The words with the highest pointwise mutual information
    (PMI) with the label are taken."""
    fusion: Literal["con", "sum", "none"] = "con"
    """How the pair's state and the hypothesis's state are fused: `con` concatenates them, and `sum` adds them. With
    `none`, there is no fused head, and the pair head predicts."""
    label_vectors: Literal["pmi", "random", "none"] = "pmi"
    """What precedes the hypothesis in its separate pass: the label vectors (`pmi`), or nothing (`none`). `random` is a
    control, in which each vector keeps its norm and gets a random direction."""
    void_premise: Literal["mean", "zero", "random"] = "mean"
    """The vector that replaces the premise in the rule `void`. `mean` is the mean state of a sample of training
    premises. `zero` and `random`, which has the norm of that mean, are controls."""
    pair_loss: bool = True
    """Whether the model has a pair head, whose loss is added."""
    hypothesis_loss: bool = True
    """Whether the model has a hypothesis head, whose loss is added."""
    hypothesis_layers: AtLeastOne | None = None
    """If set, the separate pass over the hypothesis uses only this many of the encoder's first layers, which is faster.
    It needs a packed encoder. By default, it uses all layers, as in the paper."""
    min_count: AtLeastOne = COUNT_FLOOR
    """A word must occur in at least this many training hypotheses to be part of a label vector."""
    smoothing: Number = SMOOTHING
    """The number that is added to each word's count for each label before PMI is computed."""
    premise_sample: AtLeastOne = 1000
    """How many training premises are averaged for the void premise."""
    vectors_from: Text | None = None
    """An earlier run whose encoder computes the label vectors and the void premise. By default, this run's encoder
    does, before the first step."""

    @model_validator(mode="after")
    def _check_a_head_predicts(self) -> Self:
        if not self.fuses and not self.trains_pair:
            raise ValueError("fusion=none predicts with the pair head, so it needs pair_loss and a lambda above 0.")
        return self

    @property
    def fuses(self) -> bool:
        return self.fusion != "none"

    @property
    def trains_pair(self) -> bool:
        return self.pair_loss and self.pair_weight > 0

    @property
    def trains_hypothesis(self) -> bool:
        return self.hypothesis_loss and self.pair_weight < 1

    @property
    def rules(self) -> tuple[str, ...]:
        """The debiasing rules whose heads are all trained with these options."""
        trained = {
            "void": self.fuses,
            "branch": self.fuses and self.trains_hypothesis,
            "pair": self.trains_pair and self.trains_hypothesis,
        }
        return tuple(rule for rule, offered in trained.items() if offered)

    @property
    def earlier_run(self) -> str | None:
        return self.vectors_from

    def check_encoder(self, config: Any, tokenizer: PairTokenizer) -> None:
        if self.hypothesis_layers is None:
            return
        if packed_family(config) is None:
            raise InputError(
                f"method.hypothesis_layers needs an encoder that runs packed, which this {config.model_type} does not."
            )
        if self.hypothesis_layers > config.num_hidden_layers:
            raise InputError(
                f"method.hypothesis_layers={self.hypothesis_layers} is more than the encoder's {config.num_hidden_layers}."
            )


class Ldcrn(Method[LdcrnOptions]):
    """The network has one encoder, Enc, and three heads: G (the fused head), the pair head and the hypothesis head.

        u  = Enc(premise, hypothesis)
        v  = Enc(label vectors, hypothesis)
        u* = Enc(void premise, hypothesis)

        loss       = CE(G(u, v)) + λ·CE(pair_head(u)) + (1 − λ)·CE(hypothesis_head(v))
        prediction = G(u, v) − strength·G(u*, v)

    That prediction is the rule `void`. The rules `branch` and `pair` need no u*: they subtract hypothesis_head(v) from
    G(u, v) and from pair_head(u).
    """

    schema = LdcrnOptions

    def build(self) -> None:
        options, width = self.options, self.encoder.width
        self.fused_head = self.new_head(2 * width if options.fusion == "con" else width) if options.fuses else None
        # The paper's heads use tanh. The pair head differs only if the family's classifier has another structure.
        stock = self.encoder.head_activation
        pair_activation = stock if stock in (LINEAR, NORMED) else "tanh"
        self.pair_head = self.new_head(activation=pair_activation) if options.trains_pair else None
        self.hypothesis_head = self.new_head() if options.trains_hypothesis else None
        self.label_vectors = nn.Buffer(torch.zeros(self.n_labels, width))
        self.void_premise = nn.Buffer(torch.zeros(1, width))

    def fit(self, data: TrainingData) -> dict[str, Any]:
        options, encoder = self.options, data.earlier_encoder or self.encoder
        if encoder.width != self.encoder.width:
            raise InputError(f"method.vectors_from has states of width {encoder.width}, not {self.encoder.width}.")
        if self.n_labels > self.encoder.max_length // 2 - 2:
            raise InputError(f"{self.n_labels} label vectors need data.max_length={2 * self.n_labels + 4} or more.")
        facts: dict[str, Any] = {}
        if options.label_vectors != "none":
            cues = data.statistics.words.cues(options.min_count, options.smoothing)
            if not all(cues):
                raise InputError(
                    f"A label has no hypothesis word seen {options.min_count} times. Lower method.min_count."
                )
            label_words = [[cue.word for cue in ranked[: options.top_k]] for ranked in cues]
            self.label_vectors.copy_(torch.stack([_mean_state(encoder, words) for words in label_words]))
            if options.label_vectors == "random":
                _randomise_directions(self.label_vectors)
            else:
                facts["label_words"] = label_words
        if options.void_premise != "zero":
            self.void_premise.copy_(_mean_state(encoder, data.premises(options.premise_sample)))
        if options.void_premise == "random":
            _randomise_directions(self.void_premise)
        return facts

    def views(self, pairs: Pairs, rules: Collection[str] = ()) -> list[View]:
        views = [View(pairs.premise, pairs.hypothesis)]
        if self.options.fuses or self.options.trains_hypothesis:
            labels = Ragged.repeat(soft_tokens(range(self.n_labels)), len(pairs))
            view = View(pairs.hypothesis) if self.options.label_vectors == "none" else View(labels, pairs.hypothesis)
            views.append(replace(view, layers=self.options.hypothesis_layers))
        if "void" in rules:
            views.append(View(Ragged.repeat(soft_tokens([self.n_labels]), len(pairs)), pairs.hypothesis))
        return views

    def forward(self, batch: Batch) -> Outputs:
        pair, *others = self.encoder(batch, torch.cat([self.label_vectors, self.void_premise])).unbind()
        outputs = {}
        if self.pair_head is not None:
            outputs["pair_logits"] = self.pair_head(pair)
        if self.hypothesis_head is not None:
            outputs["hypothesis_logits"] = self.hypothesis_head(others[0])
        outputs["logits"] = self._fuse(pair, others[0]) if self.options.fuses else outputs["pair_logits"]
        if len(others) == 2:
            outputs["void_logits"] = self._fuse(others[1], others[0])
        return outputs

    def _fuse(self, pair: Tensor, hypothesis: Tensor) -> Tensor:
        assert self.fused_head is not None
        return self.fused_head(torch.cat([pair, hypothesis], 1) if self.options.fusion == "con" else pair + hypothesis)

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        options = self.options
        parts = [
            ("fused_loss", "logits", 1.0, options.fuses),
            ("pair_loss", "pair_logits", options.pair_weight, options.trains_pair),
            ("hypothesis_loss", "hypothesis_logits", 1 - options.pair_weight, options.trains_hypothesis),
        ]
        terms = {name: targets.cross_entropy(outputs[logits]) for name, logits, _, enabled in parts if enabled}
        weighted = [weight * terms[name] for name, _, weight, enabled in parts if enabled]
        return {"loss": torch.stack(weighted).sum(), **terms}

    def rule_logits(self, outputs: Mapping[str, Tensor], rule: str) -> tuple[Tensor, Tensor]:
        main = outputs["pair_logits" if rule == "pair" else "logits"]
        return main, outputs["void_logits" if rule == "void" else "hypothesis_logits"]

    def plain_head(self) -> Head | None:
        return None if self.options.fuses else self.pair_head

    def pair_classifier(self) -> Head | None:
        return self.pair_head

    def start_with(self, head: Head) -> None:
        """Copy `head` into the pair head and the fused head. With `con`, the fused head ignores v at first, so it gives
        the same logits as `head`."""
        super().start_with(head)
        if self.fused_head is not None and head.activation == LINEAR:
            _imitate_linear(self.fused_head, head.out)
        elif self.fused_head is not None:
            ignored = self.fused_head.dense.in_features - head.dense.in_features
            self.fused_head.activation = head.activation
            self.fused_head.load_state_dict(
                head.state_dict() | {"dense.weight": nn.functional.pad(head.dense.weight, (0, ignored))}
            )


@torch.no_grad()
def _imitate_linear(fused: Head, linear: nn.Linear) -> None:
    """Make the fused head give a linear head's logits z, as relu(z) − relu(−z). Its other hidden units get output
    weights of 0."""
    labels = linear.out_features
    if 2 * labels > fused.dense.out_features:
        return
    weight = nn.functional.pad(linear.weight, (0, fused.dense.in_features - linear.in_features))
    fused.activation = "relu"
    fused.dense.weight[: 2 * labels], fused.dense.bias[: 2 * labels] = torch.cat([weight, -weight]), 0
    fused.out.weight.zero_()[:, : 2 * labels] = torch.cat([torch.eye(labels), -torch.eye(labels)], 1)
    fused.out.bias.copy_(linear.bias)


def _randomise_directions(vectors: Tensor) -> None:
    """Give each vector a random direction, and keep its norm."""
    directions = nn.functional.normalize(torch.randn(vectors.shape), dim=1).to(vectors)
    vectors.copy_(directions * vectors.norm(dim=1, keepdim=True))


@torch.no_grad()
def _mean_state(encoder: Encoder, texts: Sequence[str]) -> Tensor:
    """Return the mean of the texts' [CLS] states, computed without dropout."""
    encoder.eval()
    chunks = (encoder.tokenizer.encode(texts[start : start + 128]) for start in range(0, len(texts), 128))
    return torch.cat([encoder(encoder.pack([View(chunk)]))[0] for chunk in chunks]).mean(0)
