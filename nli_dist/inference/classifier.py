"""A model that labels pairs in one process, with neither Ray nor DeepSpeed."""

import copy
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from nli_dist.data.tokens import CHARACTERS_AT_ONCE, Ragged, warn_of_unknown
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.calibration import MAX_STRENGTH, Temperatures
from nli_dist.evaluation.debias import EXPERT, NONE, Debias, Logits
from nli_dist.evaluation.scores import ModelSummary
from nli_dist.inference.model_labels import ModelLabelsError
from nli_dist.inference.requests import Answering, failed, listed_texts, text_problem
from nli_dist.inference.unreadable import find_unreadable
from nli_dist.inference.windows import Windowing
from nli_dist.io.sizes import runs
from nli_dist.models.experts import Expert
from nli_dist.models.pretrained import Architecture
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")

_LEAST_LENGTH = 8
_LONG = ("cut", "window")


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def check_rule(rule: str, offered: Collection[str], what: str) -> None:
    if rule != NONE and rule not in offered:
        raise InputError(f"{what} does not offer the debiasing rule '{rule}'. {suggestion(rule, [NONE, *offered])}")


def warn_of_truncation(count: int) -> None:
    if count:
        logger.warning(
            "%s longer than the model takes, and %s truncated. --long window reads all of a long premise.",
            counted(count, "pair was", "pairs were"),
            "was" if count == 1 else "were",
        )


class Classifier:
    """Its public part is `labels`, `precision` and `predict`."""

    labels: tuple[str, ...]
    method_name: str
    network: Any
    """The torch module that gives the logits."""
    architecture: Architecture
    precision = "fp32"
    debias = Debias()
    temperatures = Temperatures()
    windowing: Windowing | None = None
    """Without it, a long pair is cut."""
    usual_window: int | None = None
    columns: Mapping[str, list[str]] = MappingProxyType({})
    """The training sets' own names for the premise, the hypothesis and the id."""
    expert: Expert | None = None
    """Decides the hard subset, and is the shortcut of the `expert` rule."""
    aligned_labels: Mapping[str, str] | None = None
    own_rules: tuple[str, ...] = ()
    merged: tuple[int, ...] | None = None
    """Where several of the network's logits share a name: for each logit, its place in `labels`."""
    unknown_id: int | None = None
    """The token that stands for text that the tokenizer does not know, if it has one."""
    keeps_start = True
    """Whether a text that is cut loses its end, and not its start."""
    _told_of_unknown = False

    def predict(
        self,
        premises: Iterable[str],
        hypotheses: Iterable[str],
        *,
        rule: str | None = None,
        strength: float | None = None,
        long: str | None = None,
        max_length: int | None = None,
        window: int | None = None,
        window_label: str | None = None,
        min_confidence: float | None = None,
        on_error: str = "raise",
    ) -> list[dict[str, Any]]:
        """For each pair, its `label`, its `probabilities` by label name, and `truncated`: whether any text went unread.

        The texts are lists, or columns of pandas, NumPy, Arrow or `datasets`, and are paired by position.
        `rule` and `strength` override the debiasing that the model was saved with.
        `long`, `max_length`, `window` and `window_label` are as in `load_model`. With windows, each answer has `evidence`.
        Below `min_confidence`, the label is None. With `on_error="report"`, each answer has `error`, which is None
        unless the pair could not be scored.

        A pair that is `unreadable` gets no label and no probabilities, and has its reason in `error`, whatever `on_error` is.
        """
        first, second, answering = listed_texts(premises), listed_texts(hypotheses), Answering(min_confidence, on_error)
        if len(first) != len(second):
            raise InputError("Give a list of premises, and a list of as many hypotheses.")
        model = copy.copy(self.reading(long, max_length, window, window_label))
        model.debias = self.debias_with(rule, strength)
        problems = [text_problem(number, *pair) for number, pair in enumerate(zip(first, second, strict=True), 1)]
        if answering.reports:
            problems = model.with_window_problems(first, second, problems)
        elif any(problems):
            raise InputError(next(filter(None, problems)))
        if not self._told_of_unknown:
            self._told_of_unknown = self.warn_of_unknown("the pairs given", *_without(problems, first, second))
        problems = model.with_unreadable(first, second, problems)
        first, second = _without(problems, first, second)
        verdicts = []
        if first:
            logits = model.logits(first, second, [model.debias.rule])
            warn_of_truncation(logits.truncated)
            verdicts = model.verdicts(logits, model.debias)
        answers = map(answering.finished, verdicts)
        return [failed(bad, windowed=bool(model.windowing)) if bad else next(answers) for bad in problems]

    def reading(self, long: str | None, max_length: int | None, window: int | None, window_label: str | None) -> Self:
        """The model with these ways of reading long pairs. It is a copy that shares the weights, unless none is given."""
        if (long, max_length, window, window_label) == (None,) * 4:
            return self
        if long not in (None, *_LONG):
            raise InputError(f"--long cannot be {long!r}. {suggestion(str(long), _LONG)}")
        other, longest = copy.copy(self), self.architecture.longest
        if max_length is not None:
            if not isinstance(max_length, Integral) or not _LEAST_LENGTH <= max_length <= longest:
                raise InputError(
                    f"--max-length must be from {_LEAST_LENGTH} to this encoder's limit, {longest:,}, not {max_length}."
                )
            other._read_up_to(int(max_length))
        if window is not None and (not isinstance(window, Integral) or window < 1):
            raise InputError(f"--window is a number of tokens, from 1 up, not {window}.")
        if long == "window" or (long is None and self.windowing):
            before = self.windowing or Windowing(self.usual_window)
            other.windowing = Windowing(window or before.size, window_label or before.label)
            other.windowing.deciding_labels(self.labels)
        elif window or window_label:
            raise InputError("--window and --window-label apply only with --long window.")
        else:
            other.windowing = None
        return other

    def unreadable(self, premises: Sequence[str], hypotheses: Sequence[str]) -> list[str | None]:
        """For each pair, None, or the reason why it must get no label: the tokenizer knows no word of one of its texts."""
        return find_unreadable(self, premises, hypotheses, whole=self.windowing is not None)

    def with_unreadable(
        self, premises: Sequence[str], hypotheses: Sequence[str], problems: Sequence[str | None]
    ) -> list[str | None]:
        """`problems`, and for each pair that has none yet, why it is `unreadable`."""
        reasons = iter(self.unreadable(*_without(problems, premises, hypotheses)))
        return [problem or next(reasons) for problem in problems]

    def with_window_problems(
        self, premises: Sequence[str], hypotheses: Sequence[str], problems: Sequence[str | None]
    ) -> list[str | None]:
        """`problems`, and for each pair that has none yet, why it cannot be read in windows."""
        found, good = list(problems), [row for row, problem in enumerate(problems) if not problem]
        if self.windowing and good:
            each = self.windowing.spans(self, [premises[row] for row in good], [hypotheses[row] for row in good])
            for row, spans in zip(good, each, strict=True):
                found[row] = spans if isinstance(spans, str) else None
        return found

    @property
    def max_length(self) -> int:
        """The most tokens that it reads at once."""
        raise NotImplementedError

    @property
    def overhead(self) -> int:
        """The special tokens around a pair."""
        raise NotImplementedError

    def token_ids(self, texts: Sequence[str]) -> Ragged:
        """Each text's tokens, without special ones and without truncation."""
        raise NotImplementedError

    def count_tokens(self, texts: Sequence[str]) -> np.ndarray:
        return self.token_ids(texts).lengths

    def shortened(self, premises: Sequence[str], hypotheses: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        """The pairs without the far ends of long texts. Truncated to `max_length`, they give the same tokens."""
        raise NotImplementedError

    def _read_up_to(self, max_length: int) -> None:
        raise NotImplementedError

    def warn_of_unknown(self, name: str, premises: Sequence[str], hypotheses: Sequence[str]) -> bool:
        """Log a warning, and return true, if the model's tokenizer does not know much of the set called `name`."""
        return warn_of_unknown(name, premises, hypotheses, self.token_ids, self.unknown_id)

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
            raise ModelLabelsError(
                "{setting} gives every label the name '{name}'. A model needs two or more.", name=names[0]
            )
        if len(self.labels) < len(names):
            self.merged = tuple(self.labels.index(names[place]) for place in self.merged or range(len(names)))

    def verdicts(self, logits: Logits, debias: Debias) -> list[dict[str, Any]]:
        return [
            {
                "label": self.labels[row.argmax()],
                "probabilities": dict(zip(self.labels, row.tolist(), strict=True)),
                **read,
            }
            for row, read in zip(self.probabilities(logits, debias), logits.what_was_read(), strict=True)
        ]

    def summary(self) -> ModelSummary:
        windows = self.windowing and {"size": self.windowing.size, "max_length": self.max_length}
        settings = {
            "debias": self.debias,
            "temperature": self.temperature,
            "precision": self.precision,
            "windows": windows,
        }
        return ModelSummary.model_validate({"method": self.method_name, **settings})

    @property
    def temperature(self) -> float:
        """Divides the logits after the debiasing, and follows `debias`. Setting it gives every rule that temperature."""
        return self.temperatures.at(self.debias)

    @temperature.setter
    def temperature(self, value: float) -> None:
        self.temperatures = Temperatures(value)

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
        if self.windowing:
            return self.windowing.logits(self, premises, hypotheses, rules)
        return self.cut_logits(premises, hypotheses, rules)

    def cut_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str] = ()) -> Logits:
        """Of as much of each pair as fits."""
        sizes = (len(premise) + len(hypothesis) for premise, hypothesis in zip(premises, hypotheses, strict=True))
        parts = [self._logits(premises[rows], hypotheses[rows], rules) for rows in runs(sizes, CHARACTERS_AT_ONCE)]
        return Logits.joined(parts)

    def _logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str]) -> Logits:
        logits = self._network_logits(premises, hypotheses, [rule for rule in self.own_rules if rule in rules])
        if self.merged is not None:
            temperature = self.temperatures.at(Debias())
            summed = _merge(logits.plain / temperature, self.merged)  # the calibrated probabilities add up
            logits = Logits(summed * temperature, cut=logits.cut)
        if EXPERT in rules and self.expert is not None:
            logits.rules[EXPERT] = logits.plain, self.expert.log_probabilities(premises, hypotheses)
        return logits

    def probabilities(self, logits: Logits, debias: Debias) -> np.ndarray:
        scores = logits.at(debias).astype(np.float64) / self.temperatures.at(debias)
        if not np.isfinite(scores).all():
            raise InputError("The model's logits are not finite: its weights or its debiasing strength are too large.")
        return softmax(scores, axis=1)

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        """Without debiasing, so that a model can serve as another's shortcut expert."""
        return log_softmax(self.cut_logits(premises, hypotheses).plain / self.temperatures.at(Debias()), axis=1)

    def move_to(self, device: torch.device) -> None:
        """A network in int8 stays on the CPU."""
        for part in vars(self).values():
            if isinstance(part, torch.nn.Module) and self.precision != "int8":
                part.to(device)
            elif isinstance(part, Classifier):
                part.move_to(device)

    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        raise NotImplementedError


def _without(
    problems: Sequence[str | None], premises: Sequence[str], hypotheses: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The premises and hypotheses of the pairs that have no problem."""
    rows = [row for row, problem in enumerate(problems) if not problem]
    return [premises[row] for row in rows], [hypotheses[row] for row in rows]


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
