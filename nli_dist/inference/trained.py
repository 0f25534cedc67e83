"""A `Classifier` that wraps a network that nli-dist trained."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from nli_dist.data.tokens import Ragged
from nli_dist.evaluation.debias import Debias, Logits
from nli_dist.inference.batches import batch_tokens, by_length
from nli_dist.inference.classifier import Classifier
from nli_dist.methods.base import Method
from nli_dist.models.experts import Expert
from nli_dist.models.lengths import takes_padding
from nli_dist.models.pretrained import Architecture
from nli_dist.models.torch_private import with_submodule


class TrainedClassifier(Classifier):
    def __init__(
        self,
        method: Method[Any],
        architecture: Architecture,
        labels: Sequence[str],
        expert: Expert | None,
        aligned_labels: Mapping[str, str] | None,
        debias: Debias,
    ) -> None:
        self.network = method.eval()
        self.architecture = architecture
        self.method_name = method.options.name
        self.labels = tuple(labels)
        self.expert = expert
        self.aligned_labels = aligned_labels
        self.debias = debias
        self.method_rules = method.options.rules
        self.unknown_id = method.encoder.tokenizer.unknown_id
        self.reads_both_texts = getattr(method.options, "input", "pair") not in ("hypothesis", "premise")

    @property
    def method(self) -> Method[Any]:
        return self.network

    @property
    def max_length(self) -> int:
        return self.method.encoder.max_length

    @property
    def overhead(self) -> int:
        return self.method.encoder.tokenizer.pair.overhead

    def token_ids(self, texts: Sequence[str]) -> Ragged:
        return self.method.encoder.tokenizer.encode(texts)

    def shortened(self, premises: Sequence[str], hypotheses: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        return self.method.encoder.tokenizer.shortened(premises, hypotheses, self.max_length)

    def _read_up_to(self, max_length: int) -> None:
        """Set the length limit on a shallow copy of the network, so that other models that share it keep their limit."""
        encoder = copy.copy(self.network.encoder)
        encoder.max_length = max_length
        self.network = with_submodule(self.network, "encoder", encoder)

    @torch.inference_mode()
    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        method, tokenizer, max_length = self.method, self.method.encoder.tokenizer, self.method.encoder.max_length
        only_the_pair = not rules and method.plain_head() is not None
        if only_the_pair:  # other views, such as the hypothesis alone, may need the whole of a text
            premises, hypotheses = self.shortened(premises, hypotheses)
        pairs = tokenizer.pairs(premises, hypotheses)
        lengths = pairs.premise.lengths + pairs.hypothesis.lengths + tokenizer.pair.overhead
        read, kinds = np.minimum(lengths, max_length), None
        if self.tokens_read is not None:
            self.tokens_read.append(int(read.sum()))
        exact = self.precision == "int8" and not method.encoder.packed  # see `at_precision`
        if exact or not takes_padding(self.architecture.config):  # then rows share a batch only if no view is padded
            kinds = read if only_the_pair else lengths * (lengths.max() + 1) + pairs.hypothesis.lengths
        batches, restore = by_length(read, kinds, batch_tokens(self.precision, method.encoder.width))
        parts = [method(method.encoder.pack(method.views(pairs.take(rows), rules))) for rows in batches]
        outputs = {name: torch.cat([part[name] for part in parts]).float().cpu()[restore] for name in parts[0]}
        offered = {rule: method.rule_logits(outputs, rule) for rule in rules}
        return Logits(
            outputs["logits"].numpy(),
            {rule: (main.numpy(), shortcut.numpy()) for rule, (main, shortcut) in offered.items()},
            lengths > max_length,
        )
