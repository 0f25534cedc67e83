"""The base class of every model that `load_model` returns. It predicts in one process, without Ray or DeepSpeed."""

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

from nli_dist.data.tokens import CHARACTERS_AT_ONCE, warn_of_unknown
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.calibration import MAX_STRENGTH, Temperatures
from nli_dist.evaluation.debias import EXPERT, NONE, Debias, Logits
from nli_dist.evaluation.scores import ModelSummary
from nli_dist.inference.model_labels import ModelLabelsError
from nli_dist.inference.requests import AnswerOptions, failed, listed_texts, text_problem
from nli_dist.inference.tokenization import TokenizingModel
from nli_dist.inference.unreadable import find_unreadable
from nli_dist.inference.windows import WindowedPair, Windowing, choose_windows
from nli_dist.io.sizes import runs
from nli_dist.models.experts import Expert
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")

_LEAST_LENGTH = 8
_LONG = ("cut", "window")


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


class Classifier(TokenizingModel):
    """A loaded model that labels pairs of a premise and a hypothesis. Get one from `nli_dist.load_model`.

    Only `predict`, `unreadable` and the two attributes below are public.

    Attributes:
        labels: The names of the model's labels, such as `("entailment", "neutral", "contradiction")`.
        precision: The precision that the model runs in: "fp32", "bf16" or "int8".
    """

    labels: tuple[str, ...]
    method_name: str
    network: Any
    """The torch module that computes the logits."""
    precision = "fp32"
    debias = Debias()
    temperatures = Temperatures()
    windowing: Windowing | None = None
    """How a long premise is split into windows. If this is None, a long pair is truncated."""
    default_window: int | None = None
    """The window size, in tokens, that was saved with the model."""
    columns: Mapping[str, list[str]] = MappingProxyType({})
    """The names that the premise, hypothesis and id columns had in the training sets."""
    expert: Expert | None = None
    """The shortcut expert. It selects the hard subset, and the `expert` rule subtracts its prediction."""
    aligned_labels: Mapping[str, str] | None = None
    """The label that each artifact, such as negation, most often had in the training data."""
    method_rules: tuple[str, ...] = ()
    """The debiasing rules that the training method offers, apart from `expert`."""
    merged: tuple[int, ...] | None = None
    """The index in `labels` of each logit, if the user gave several logits the same label."""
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
        """Predict the label of each pair of a premise and a hypothesis.

        Args:
            premises: The premises, as a list, a tuple, a generator, or a column of pandas, NumPy, Arrow or `datasets`.
            hypotheses: The hypotheses, in any of the same forms. They are paired with the premises by position.
            rule: The debiasing rule, such as "expert" or "none". The default is the rule that was saved with the model.
            strength: How much of the shortcut's prediction to subtract, from 0 to 100. The default is the saved strength,
                so another rule needs a strength too. For a model without a rule, a strength selects the rule "expert".
            long: "cut" or "window". This and the next three override the settings of `load_model` for this call.
            max_length: The number of tokens that the model reads at once.
            window: The largest number of premise tokens in a window.
            window_label: The label that one window is enough to prove.
            min_confidence: A probability from 0 to 1. If no label is at least this likely, the pair's label is None.
            on_error: What to do with a pair that cannot be scored, such as one with an empty text. "raise" raises an
                error. "report" puts the reason in that pair's answer, and scores the other pairs.

        Returns:
            A list with one dict for each pair, in the order of the input. It has these keys:

            - `label`: the most likely label.
            - `probabilities`: a dict from each label to its probability, after debiasing and calibration.
            - `truncated`: whether the model left any of the text unread.
            - `evidence`, only with windows: `[start, end]`, where `premise[start:end]` is the window that decided.
            - `error`: why the pair was not scored, in which case the other values are None. An `unreadable` pair always
              has this key. With `on_error="report"` every pair has it, and it is None for a pair that was scored.

        Raises:
            InputError: If an argument is not valid, or if a pair cannot be scored and `on_error` is "raise".

        Examples:
            >>> model = nli_dist.load_model("runs/first")
            >>> (answer,) = model.predict(["A man plays a guitar."], ["Nobody is making music."])
            >>> answer["label"], answer["truncated"]
            ('contradiction', False)
            >>> model.predict(["A man plays a guitar."], [""], on_error="report")[0]["error"]
            'The hypothesis of pair 1 must be text of 1 to 1,000,000 characters.'
        """
        texts, answering = (listed_texts(premises), listed_texts(hypotheses)), AnswerOptions(min_confidence, on_error)
        if len(texts[0]) != len(texts[1]):
            raise InputError("Give a list of premises, and a list of as many hypotheses.")
        model = copy.copy(self.reading(long, max_length, window, window_label))
        model.debias = self.debias_with(rule, strength)
        problems = [text_problem(number, *pair) for number, pair in enumerate(zip(*texts, strict=True), 1)]
        if answering.reports:
            problems = model.with_window_problems(*texts, problems)
        elif any(problems):
            raise InputError(next(filter(None, problems)))
        if not self._told_of_unknown:
            self._told_of_unknown = self.warn_of_unknown("the pairs given", *_without(problems, *texts))
        problems = model.with_unreadable(*texts, problems)
        verdicts = []
        if not all(problems):
            logits = model.logits(*_without(problems, *texts), [model.debias.rule])
            warn_of_truncation(logits.truncated)
            verdicts = model.verdicts(logits, model.debias)
        answers = map(answering.finished, verdicts)
        return [failed(problem, windowed=bool(model.windowing)) if problem else next(answers) for problem in problems]

    def reading(self, long: str | None, max_length: int | None, window: int | None, window_label: str | None) -> Self:
        """Return a copy that shares the weights and has these settings for long pairs. Without any, return the model."""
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
            raise InputError(f"--window must be a positive number of tokens, not {window}.")
        if long == "window" or (long is None and self.windowing):
            before = self.windowing or Windowing(self.default_window)
            other.windowing = Windowing(window or before.size, window_label or before.label)
            other.windowing.deciding_labels(self.labels)
        elif window or window_label:
            raise InputError("--window and --window-label apply only with --long window.")
        else:
            other.windowing = None
        return other

    def unreadable(self, premises: Sequence[str], hypotheses: Sequence[str]) -> list[str | None]:
        """Find the pairs that get no label because the tokenizer knows no word of the premise or of the hypothesis.

        Args:
            premises: A list of premises.
            hypotheses: A list of as many hypotheses.

        Returns:
            For each pair, None if the model can read it, and otherwise a sentence that gives the reason.

        Examples:
            >>> model.unreadable(["A man plays.", "🎸"], ["Nobody plays.", "Nobody plays."])  # an English BERT
            [None, "The model's tokenizer knows no word of the premise, so the pair has no label. ..."]
        """
        return find_unreadable(self, premises, hypotheses, whole=self.windowing is not None)

    def with_unreadable(
        self, premises: Sequence[str], hypotheses: Sequence[str], problems: Sequence[str | None]
    ) -> list[str | None]:
        """Return a copy of `problems` in which each unreadable pair that had no problem has its reason."""
        reasons = iter(self.unreadable(*_without(problems, premises, hypotheses)))
        return [problem or next(reasons) for problem in problems]

    def with_window_problems(
        self, premises: Sequence[str], hypotheses: Sequence[str], problems: Sequence[str | None]
    ) -> list[str | None]:
        """Return a copy of `problems` in which each further pair that cannot be split into windows has its reason."""
        if not self.windowing or all(problems):
            return list(problems)
        results = self.windowing.spans(self, *_without(problems, premises, hypotheses))
        reasons = (result if isinstance(result, str) else None for result in results)
        return [problem or next(reasons) for problem in problems]

    def _read_up_to(self, max_length: int) -> None:
        raise NotImplementedError

    def warn_of_unknown(self, name: str, premises: Sequence[str], hypotheses: Sequence[str]) -> bool:
        """Warn if the tokenizer does not know many of the words in the set `name`. Return whether it warned."""
        return warn_of_unknown(name, premises, hypotheses, self.token_ids, self.unknown_id)

    def with_labels(self, names: Sequence[str]) -> Self:
        """Return a copy that shares the weights and has new label names. Labels with the same new name are merged."""
        other, old = copy.copy(self), self.labels
        other._name_logits(names)
        if self.aligned_labels is not None:
            other.aligned_labels = {key: names[old.index(label)] for key, label in self.aligned_labels.items()}
        if len(other.labels) < len(old):
            if self.debias.rule != NONE and self.debias.strength:
                raise InputError(
                    "This model debiases each label separately, so two labels cannot be merged. Map them to "
                    "contradiction and neutral: a two-way set counts both as non-entailment."
                )
            other.method_rules, other.debias = (), Debias()
            if isinstance(self.expert, Classifier):
                plain = copy.copy(self.expert)
                plain.debias = Debias()  # a model that serves as an expert is never debiased
                other.expert = plain.with_labels(names)
            elif self.expert is not None:
                other.expert = _MergedExpert(self.expert, tuple(map(other.labels.index, names)))
        return other

    def _name_logits(self, names: Sequence[str]) -> None:
        self.labels = tuple(dict.fromkeys(names))
        if len(self.labels) < 2:
            raise ModelLabelsError("{setting} names every label '{name}'. A model needs two or more.", name=names[0])
        if len(self.labels) < len(names):
            self.merged = tuple(self.labels.index(names[place]) for place in self.merged or range(len(names)))

    def verdicts(self, logits: Logits, debias: Debias) -> list[dict[str, Any]]:
        """Return each row's answer as a dict, in the form that `predict` documents."""
        answers = []
        for row, details in zip(self.probabilities(logits, debias), logits.reading_details(), strict=True):
            by_label = dict(zip(self.labels, row.tolist(), strict=True))
            answers.append({"label": self.labels[row.argmax()], "probabilities": by_label, **details})
        return answers

    def summary(self) -> ModelSummary:
        windows = {"size": self.windowing.size, "max_length": self.max_length} if self.windowing else None
        settings = {"debias": self.debias, "temperature": self.temperature, "precision": self.precision}
        return ModelSummary.model_validate({"method": self.method_name, **settings, "windows": windows})

    @property
    def temperature(self) -> float:
        """The number that divides the debiased logits. It depends on `debias`, but setting it applies to every rule."""
        return self.temperatures.at(self.debias)

    @temperature.setter
    def temperature(self, value: float) -> None:
        self.temperatures = Temperatures(value)

    @property
    def rules(self) -> tuple[str, ...]:
        return self.method_rules if self.expert is None else (*self.method_rules, EXPERT)

    def debias_with(self, rule: str | None, strength: float | None) -> Debias:
        """Return the saved debiasing with the user's overrides. For a model with no rule, a strength selects `expert`."""
        if strength is not None and not 0 <= strength <= MAX_STRENGTH:
            raise InputError(f"The debiasing strength must be 0 or more, and at most {MAX_STRENGTH}, not {strength}.")
        if rule is None:
            rule = EXPERT if strength and self.debias.rule == NONE else self.debias.rule
        check_rule(rule, self.rules, "This model")
        if strength is None and rule not in (NONE, self.debias.rule):
            raise InputError(f"This model's strength was not chosen for the rule '{rule}'. Give a strength too.")
        return Debias() if rule == NONE else Debias(rule, self.debias.strength if strength is None else strength)

    def logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str] = ()) -> Logits:
        """Return the logits of each pair and of `rules`. With windows, they are the logits of the window that decides."""
        if not self.windowing:
            return self.cut_logits(premises, hypotheses, rules)
        deciding = self.windowing.deciding_labels(self.labels)
        batches = self.windowing.batches(self, premises, hypotheses)
        return Logits.joined([self._window_logits(pairs, {*rules, self.debias.rule}, deciding) for pairs in batches])

    def _window_logits(self, pairs: list[WindowedPair], rules: Collection[str], deciding: Sequence[int]) -> Logits:
        premises = [premise[start:end] for premise, _, spans in pairs for start, end in spans]
        hypotheses = [hypothesis for _, hypothesis, spans in pairs for _ in spans]
        logits = self.cut_logits(premises, hypotheses, rules)
        unread = np.array([bool(reason) for reason in find_unreadable(self, premises, hypotheses, whole=True)])
        return choose_windows(pairs, logits, self.probabilities(logits, self.debias), unread, deciding)

    def cut_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str] = ()) -> Logits:
        """Return the logits of each pair, truncated to `max_length` and never split into windows."""
        sizes = (len(premise) + len(hypothesis) for premise, hypothesis in zip(premises, hypotheses, strict=True))
        parts = [self._logits(premises[rows], hypotheses[rows], rules) for rows in runs(sizes, CHARACTERS_AT_ONCE)]
        return Logits.joined(parts)

    def _logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str]) -> Logits:
        logits = self._network_logits(premises, hypotheses, [rule for rule in self.method_rules if rule in rules])
        if self.merged is not None:
            temperature = self.temperatures.at(Debias())
            summed = _merge(logits.plain / temperature, self.merged)  # this sums the calibrated probabilities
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
        """Return calibrated log-probabilities without debiasing, so that this model can be another model's expert."""
        return log_softmax(self.cut_logits(premises, hypotheses).plain / self.temperatures.at(Debias()), axis=1)

    def move_to(self, device: torch.device) -> None:
        """Move the network and the expert to a device. A network in int8 stays on the CPU."""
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
    """Return the premises and hypotheses of the pairs that have no problem."""
    rows = [row for row, problem in enumerate(problems) if not problem]
    return [premises[row] for row in rows], [hypotheses[row] for row in rows]


def _merge(logits: np.ndarray, places: Sequence[int]) -> np.ndarray:
    """Merge the columns of logits that have the same index in `places`, so that their probabilities are summed."""
    shared = [np.equal(places, place) for place in range(max(places) + 1)]
    return np.stack([np.logaddexp.reduce(logits[:, columns], axis=1) for columns in shared], axis=1)


@dataclass(frozen=True)
class _MergedExpert:
    """An expert whose labels are merged in the same way as those of its model."""

    expert: Expert
    places: tuple[int, ...]

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        return _merge(self.expert.log_probabilities(premises, hypotheses), self.places)
