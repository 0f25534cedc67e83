"""A model that labels pairs in one process, with neither Ray nor DeepSpeed."""

import copy
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from nli_dist.data.formats.base import MAX_TEXT
from nli_dist.data.tokens import CHARACTERS_AT_ONCE, runs
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.debias import EXPERT, NONE, Debias, Logits
from nli_dist.methods.base import Method
from nli_dist.models.experts import Expert
from nli_dist.models.pretrained import Architecture

logger = logging.getLogger("nli_dist")

BATCH_ROWS = 128
BATCH_TOKENS = 8192
MAX_STRENGTH = 100
_CACHED_VALUES = 768 * 1024  # tokens × hidden width
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def check_rule(rule: str, offered: Collection[str], what: str) -> None:
    if rule != NONE and rule not in offered:
        raise InputError(f"{what} does not offer the debiasing rule '{rule}'. {suggestion(rule, [NONE, *offered])}")


class Classifier:
    """Its public part is `labels`, `precision` and `predict`."""

    labels: tuple[str, ...]
    method_name: str
    network: Any
    """The torch module that gives the logits."""
    precision = "fp32"
    debias = Debias()
    expert: Expert | None = None
    """Decides the hard subset, and is the shortcut of the `expert` rule."""
    aligned_labels: Mapping[str, str] | None = None
    own_rules: tuple[str, ...] = ()
    merged: tuple[int, ...] | None = None
    """Where several of the network's logits share a name: for each logit, its place in `labels`."""
    _told_of_unknown = False

    def predict(
        self,
        premises: Iterable[str],
        hypotheses: Iterable[str],
        *,
        rule: str | None = None,
        strength: float | None = None,
    ) -> list[dict[str, Any]]:
        """For each pair, its `label` and its `probabilities` by label name.

        The texts are lists, or columns of pandas, NumPy, Arrow or `datasets`, and are paired by position.
        `rule` and `strength` override the debiasing that the model was saved with.
        """
        first, second = _texts(premises, "premise"), _texts(hypotheses, "hypothesis")
        if len(first) != len(second):
            raise InputError("Give a list of premises, and a list of as many hypotheses.")
        debias = self.debias_with(rule, strength)
        if not first:
            return []
        self._told_of_unknown = self._told_of_unknown or self.warn_of_unknown("the pairs given", first, second)
        logits = self.logits(first, second, [debias.rule])
        if logits.truncated:
            logger.warning("%s pairs were longer than the model takes, and were truncated.", f"{logits.truncated:,}")
        return self.verdicts(logits, debias)

    def warn_of_unknown(self, name: str, premises: Sequence[str], hypotheses: Sequence[str]) -> bool:
        """Log a warning, and return true, if the model's tokenizer does not know much of the set called `name`."""
        raise NotImplementedError

    def with_labels(self, names: Sequence[str]) -> Self:
        """A copy that shares the weights and has a new name for each label. Labels given one name become one label."""
        other, old = copy.copy(self), self.labels
        other._name_logits(names)
        if self.aligned_labels is not None:
            other.aligned_labels = {key: names[old.index(label)] for key, label in self.aligned_labels.items()}
        if len(other.labels) < len(old):
            if self.debias.rule != NONE and self.debias.strength:
                raise InputError(
                    "This model debiases each of its labels apart, so two cannot take one name. Map them to "
                    "contradiction and neutral: a two-way set counts both as non-entailment."
                )
            other.own_rules, other.debias = (), Debias()
            if isinstance(self.expert, Classifier):
                plain = copy.copy(self.expert)
                plain.debias = Debias()  # an expert is read without its debiasing
                other.expert = plain.with_labels(names)
            elif self.expert is not None:
                other.expert = _MergedExpert(self.expert, tuple(map(other.labels.index, names)))
        return other

    def _name_logits(self, names: Sequence[str]) -> None:
        self.labels = tuple(dict.fromkeys(names))
        if len(self.labels) < 2:
            raise InputError(f"--model-labels gives every label the name '{names[0]}'. A model needs two or more.")
        if len(self.labels) < len(names):
            self.merged = tuple(self.labels.index(names[place]) for place in self.merged or range(len(names)))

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
        if strength is not None and not 0 <= strength <= MAX_STRENGTH:
            raise InputError(f"The debiasing strength must be 0 or more, and at most {MAX_STRENGTH}, not {strength}.")
        if rule is None:
            rule = EXPERT if strength and self.debias.rule == NONE else self.debias.rule
        check_rule(rule, self.rules, "This model")
        if strength is None and rule not in (NONE, self.debias.rule):
            raise InputError(f"This model's strength was not chosen for the rule '{rule}'. Give a strength too.")
        return Debias() if rule == NONE else Debias(rule, self.debias.strength if strength is None else strength)

    def logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str] = ()) -> Logits:
        sizes = (len(premise) + len(hypothesis) for premise, hypothesis in zip(premises, hypotheses, strict=True))
        parts = [self._logits(premises[rows], hypotheses[rows], rules) for rows in runs(sizes, CHARACTERS_AT_ONCE)]
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str]) -> Logits:
        logits = self._network_logits(premises, hypotheses, [rule for rule in self.own_rules if rule in rules])
        if self.merged is not None:
            logits = Logits(_merge(logits.plain, self.merged), truncated=logits.truncated)
        if EXPERT in rules and self.expert is not None:
            logits.rules[EXPERT] = logits.plain, self.expert.log_probabilities(premises, hypotheses)
        return logits

    @staticmethod
    def probabilities(logits: Logits, debias: Debias) -> np.ndarray:
        scores = logits.at(debias).astype(np.float64)
        if not np.isfinite(scores).all():
            raise InputError("The model's logits are not finite: its weights or its debiasing strength are too large.")
        return softmax(scores, axis=1)

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        """Without debiasing, so that a model can serve as another's shortcut expert."""
        return log_softmax(self.logits(premises, hypotheses).plain, axis=1)

    def move_to(self, device: torch.device) -> None:
        """A network in int8 stays on the CPU."""
        for part in vars(self).values():
            if isinstance(part, torch.nn.Module) and self.precision != "int8":
                part.to(device)
            elif isinstance(part, Classifier):
                part.move_to(device)

    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        raise NotImplementedError


def _texts(given: Any, side: str) -> list[str]:
    ordered = isinstance(given, Iterable) and not isinstance(given, str | bytes | Set | Mapping)
    if not ordered or getattr(given, "ndim", 1) != 1:
        raise InputError(f"Give a list of premises, and a list of as many hypotheses, not a {type(given).__name__}.")
    texts = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    for row, text in enumerate(texts, 1):
        if not isinstance(text, str) or not text.strip() or len(text) > MAX_TEXT:
            raise InputError(f"The {side} of pair {row} must be text of 1 to {MAX_TEXT:,} characters.")
        if _HALF_A_CHARACTER.search(text):
            raise InputError(f"The {side} of pair {row} is not valid Unicode: it has a lone surrogate.")
    return texts


def _joined(parts: Sequence[Logits]) -> Logits:
    def side(rule: str, number: int) -> np.ndarray:
        return np.concatenate([part.rules[rule][number] for part in parts])

    rules = {rule: (side(rule, 0), side(rule, 1)) for rule in parts[0].rules}
    return Logits(np.concatenate([part.plain for part in parts]), rules, sum(part.truncated for part in parts))


def _merge(logits: np.ndarray, places: Sequence[int]) -> np.ndarray:
    """Logits whose probabilities are the sums of those of the columns that share a place."""
    shared = [np.equal(places, place) for place in range(max(places) + 1)]
    return np.stack([np.logaddexp.reduce(logits[:, columns], axis=1) for columns in shared], axis=1)


@dataclass(frozen=True)
class _MergedExpert:
    """The expert of a model in which several labels have become one."""

    expert: Expert
    places: tuple[int, ...]

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        return _merge(self.expert.log_probabilities(premises, hypotheses), self.places)


def batch_tokens(precision: str, width: int) -> int:
    """int8's products are so quick that the work between them counts, so its batches are kept within a CPU's cache."""
    return min(_CACHED_VALUES // width, BATCH_TOKENS) if precision == "int8" else BATCH_TOKENS


def by_length(
    lengths: np.ndarray, kinds: np.ndarray | None = None, tokens: int = BATCH_TOKENS
) -> tuple[list[np.ndarray], np.ndarray]:
    """Batches of rows of similar length, and the permutation that puts their results back in order.

    A batch has at most `BATCH_ROWS` rows and, padded, `tokens` tokens. Rows of different `kinds` are kept apart.
    """
    kinds = np.zeros_like(lengths) if kinds is None else kinds
    order, starts = np.lexsort((lengths, kinds)), [0]
    for at, (length, kind) in enumerate(zip(lengths[order].tolist(), kinds[order].tolist(), strict=True)):
        rows = at - starts[-1]
        if rows and (rows == BATCH_ROWS or (rows + 1) * length > tokens or kind != kinds[order[at - 1]]):
            starts.append(at)
    return np.split(order, starts[1:]), np.argsort(order)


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
        self.network = method.eval()
        self.architecture = architecture
        self.method_name = method.options.name
        self.labels = tuple(labels)
        self.expert = expert
        self.aligned_labels = aligned_labels
        self.debias = debias
        self.own_rules = method.options.rules

    @property
    def method(self) -> Method[Any]:
        return self.network

    def warn_of_unknown(self, name: str, premises: Sequence[str], hypotheses: Sequence[str]) -> bool:
        return self.method.encoder.tokenizer.warn_of_unknown(name, premises, hypotheses)

    @torch.inference_mode()
    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        method, tokenizer, max_length = self.method, self.method.encoder.tokenizer, self.method.encoder.max_length
        if not rules and method.plain_head() is not None:  # any other view may be made from the whole of a text
            premises, hypotheses = tokenizer.shortened(premises, hypotheses, max_length)
        pairs = tokenizer.pairs(premises, hypotheses)
        lengths = pairs.premise.lengths + pairs.hypothesis.lengths + tokenizer.pair.overhead
        batches, restore = by_length(
            np.minimum(lengths, max_length), tokens=batch_tokens(self.precision, method.encoder.width)
        )
        parts = [method(method.encoder.pack(method.views(pairs.take(rows), rules))) for rows in batches]
        outputs = {name: torch.cat([part[name] for part in parts]).float().cpu()[restore] for name in parts[0]}
        offered = {rule: method.rule_logits(outputs, rule) for rule in rules}
        return Logits(
            outputs["logits"].numpy(),
            {rule: (main.numpy(), cut.numpy()) for rule, (main, cut) in offered.items()},
            tokenizer.truncated(pairs, max_length),
        )
