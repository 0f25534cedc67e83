"""A model that labels pairs in one process, with neither Ray nor DeepSpeed."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from nli_dist.data.formats.base import MAX_TEXT
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.debias import EXPERT, NONE, Debias, Logits
from nli_dist.methods.base import Method
from nli_dist.models.experts import Expert
from nli_dist.models.pretrained import Architecture

BATCH_ROWS = 128


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def check_rule(rule: str, offered: Collection[str], what: str) -> None:
    if rule != NONE and rule not in offered:
        raise InputError(f"{what} does not offer the debiasing rule '{rule}'. {suggestion(rule, [NONE, *offered])}")


class Classifier:
    """Its public part is `labels` and `predict`."""

    labels: tuple[str, ...]
    method_name: str
    debias = Debias()
    expert: Expert | None = None
    """Decides the hard subset, and is the shortcut of the `expert` rule."""
    aligned_labels: Mapping[str, str] | None = None
    own_rules: tuple[str, ...] = ()

    def predict(
        self,
        premises: Sequence[str],
        hypotheses: Sequence[str],
        *,
        rule: str | None = None,
        strength: float | None = None,
    ) -> list[dict[str, Any]]:
        """For each pair, its `label` and its `probabilities` by label name.

        `rule` and `strength` override the debiasing that the model was saved with.
        """
        if isinstance(premises, str) or isinstance(hypotheses, str) or len(premises) != len(hypotheses):
            raise InputError("Give a list of premises, and a list of as many hypotheses.")
        for side, texts in (("premise", premises), ("hypothesis", hypotheses)):
            for row, text in enumerate(texts, 1):
                if not isinstance(text, str) or not text.strip() or len(text) > MAX_TEXT:
                    raise InputError(f"The {side} of pair {row} must be text of 1 to {MAX_TEXT:,} characters.")
        debias = self.debias_with(rule, strength)
        return self.verdicts(self.logits(premises, hypotheses, [debias.rule]), debias) if len(premises) else []

    def verdicts(self, logits: Logits, debias: Debias) -> list[dict[str, Any]]:
        return [
            {"label": self.labels[row.argmax()], "probabilities": dict(zip(self.labels, row.tolist(), strict=True))}
            for row in self.probabilities(logits, debias)
        ]

    @property
    def rules(self) -> tuple[str, ...]:
        return self.own_rules if self.expert is None else (*self.own_rules, EXPERT)

    def debias_with(self, rule: str | None, strength: float | None) -> Debias:
        """The saved debiasing with a user's overrides. A strength alone, for a model saved without a rule, means `expert`."""
        if strength is not None and not 0 <= strength < np.inf:
            raise InputError(f"The debiasing strength must be 0 or more, not {strength}.")
        if rule is None:
            rule = EXPERT if strength and self.debias.rule == NONE else self.debias.rule
        check_rule(rule, self.rules, "This model")
        if strength is None and rule not in (NONE, self.debias.rule):
            raise InputError(f"This model's strength was not chosen for the rule '{rule}'. Give a strength too.")
        return Debias() if rule == NONE else Debias(rule, self.debias.strength if strength is None else strength)

    def logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str] = ()) -> Logits:
        logits = self._network_logits(premises, hypotheses, [rule for rule in self.own_rules if rule in rules])
        if EXPERT in rules and self.expert is not None:
            logits.rules[EXPERT] = logits.plain, self.expert.log_probabilities(premises, hypotheses)
        return logits

    @staticmethod
    def probabilities(logits: Logits, debias: Debias) -> np.ndarray:
        return softmax(logits.at(debias).astype(np.float64), axis=1)

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        """Without debiasing, so that a model can serve as another's shortcut expert."""
        return log_softmax(self.logits(premises, hypotheses).plain, axis=1)

    def move_to(self, device: torch.device) -> None:
        for part in vars(self).values():
            if isinstance(part, torch.nn.Module):
                part.to(device)
            elif isinstance(part, Classifier):
                part.move_to(device)

    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        raise NotImplementedError


def by_length(lengths: np.ndarray, size: int = BATCH_ROWS) -> tuple[list[np.ndarray], np.ndarray]:
    """Batches of rows of similar length, and the permutation that puts their results back in order."""
    order = np.argsort(lengths, kind="stable")
    return np.split(order, range(size, len(order), size)), np.argsort(order)


class TrainedClassifier(Classifier):
    """A model that nli-dist trained."""

    def __init__(
        self,
        method: Method[Any],
        architecture: Architecture,
        labels: Sequence[str],
        expert: Expert,
        aligned_labels: Mapping[str, str],
        debias: Debias,
    ) -> None:
        self.method = method.eval()
        self.architecture = architecture
        self.method_name = method.options.name
        self.labels = tuple(labels)
        self.expert = expert
        self.aligned_labels = aligned_labels
        self.debias = debias
        self.own_rules = method.options.rules

    @torch.inference_mode()
    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        method = self.method
        pairs = method.encoder.tokenizer.pairs(premises, hypotheses)
        batches, restore = by_length(pairs.premise.lengths + pairs.hypothesis.lengths)
        parts = [method(method.encoder.pack(method.views(pairs.take(rows), rules))) for rows in batches]
        outputs = {name: torch.cat([part[name] for part in parts]).float().cpu()[restore] for name in parts[0]}
        offered = {rule: method.rule_logits(outputs, rule) for rule in rules}
        return Logits(
            outputs["logits"].numpy(),
            {rule: (main.numpy(), cut.numpy()) for rule, (main, cut) in offered.items()},
            method.encoder.tokenizer.truncated(pairs, method.encoder.max_length),
        )
