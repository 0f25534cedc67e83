"""The base class of every model that `load_model` returns. It predicts in one process, without Ray or DeepSpeed."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import EllipsisType, MappingProxyType
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from nli_dist.data.tokens import CHARACTERS_AT_ONCE, warn_of_unknown
from nli_dist.errors import InputError
from nli_dist.evaluation.calibration import MAX_STRENGTH, Temperatures
from nli_dist.evaluation.debias import EXPERT, NONE, Debias, Logits, check_rule
from nli_dist.evaluation.scores import ModelSummary
from nli_dist.evaluation.support import OperatingPoint
from nli_dist.evaluation.windows import Combination
from nli_dist.inference.checking import Checker, checked_texts
from nli_dist.inference.long_pairs import read_pairs
from nli_dist.inference.long_settings import LongPairSettings, Windowing
from nli_dist.inference.merged_labels import MergedExpert, merge_logits
from nli_dist.inference.model_labels import ModelLabelsError
from nli_dist.inference.requests import AnswerOptions, failed, listed_pairs, text_problem, usable, warn_of_truncation
from nli_dist.inference.results import CheckedAnswer, Prediction, Predictions
from nli_dist.inference.unreadable import find_unreadable
from nli_dist.inference.windows import WindowReader
from nli_dist.io.readers.trained_labels import LabelMappings
from nli_dist.io.sizes import runs
from nli_dist.models.experts import Expert
from nli_dist.text.windows import WindowSizes


class Classifier(LongPairSettings):
    """A loaded model that labels pairs of a premise and a hypothesis. Get one from `nli_dist.load_model`.

    Only `predict`, `check`, `unreadable` and the two attributes below are public.

    Attributes:
        labels: The names of the model's labels, such as `("entailment", "neutral", "contradiction")`.
        precision: The precision that the model runs in: "fp32", "bf16" or "int8".
    """

    method_name: str
    network: Any
    """The torch module that computes the logits."""
    precision = "fp32"
    debias = Debias()
    temperatures = Temperatures()
    operating_point: OperatingPoint | None = None
    """The calibration of support over a whole document, and its thresholds, if they were fitted."""
    ignores_unrelated = False
    """Whether the model was found to call no unrelated text a contradiction, so that any window may contradict."""
    columns: Mapping[str, list[str]] = MappingProxyType({})
    """The names that the premise, hypothesis and id columns had in the training sets."""
    label_mappings: LabelMappings = ()
    """How the labels in the training files were renamed to `labels`."""
    expert: Expert | None = None
    """The shortcut expert. It selects the hard subset, and the `expert` rule subtracts its prediction."""
    aligned_labels: Mapping[str, str] | None = None
    """The label that each artifact, such as negation, most often had in the training data."""
    method_rules: tuple[str, ...] = ()
    """The debiasing rules that the training method offers, apart from `expert`."""
    merged: tuple[int, ...] | None = None
    """The index in `labels` of each logit, if the user gave several logits the same label."""
    reads_both_texts = True
    """It is false for a baseline that sees one text alone. Windows mean nothing to it, so it truncates a long pair."""
    cuts_for_expert = True
    """Whether the expert gets only the text that is left of a truncated pair, as the network does."""
    warns_of_unknown = True
    """Whether `predict` looks for words that the tokenizer does not know. It stops looking once it has warned."""
    tokens_read: list[int] | None = None
    """If this is a list, each pass of the network adds its number of tokens. Copies of the model share the list."""

    def predict(
        self,
        premises: Iterable[Any],
        hypotheses: Iterable[str] | EllipsisType = ...,
        *,
        rule: str | None = None,
        strength: float | None = None,
        long: str | None = None,
        max_length: int | None = None,
        window: int | None = None,
        window_label: str | None = None,
        min_confidence: float | None = None,
        on_error: str = "raise",
    ) -> Any:
        """Predict the label of one pair of a premise and a hypothesis, or of each of several pairs.

        Args:
            premises: The premises, as a list, a tuple, a generator, or a column of pandas, NumPy, Arrow or `datasets`.
                It may also be one text. Without `hypotheses`, it is one `(premise, hypothesis)` pair or a list of pairs, as
                for the `CrossEncoder` of sentence-transformers.
            hypotheses: The hypotheses, in any of the same forms. They are paired with the premises by position.
            rule: The debiasing rule, such as "expert" or "none". The default is the rule that was saved with the model.
            strength: How much of the shortcut's prediction to subtract, from 0 to 100. The default is the saved strength,
                so another rule needs a strength too. For a model without a rule, a strength selects the rule "expert".
            long: "auto", "window" or "cut". This and the next three override the settings of `load_model` for this call.
            max_length: The number of tokens that the model reads at once.
            window: The largest number of premise tokens in a window.
            window_label: The label that one window is enough to prove.
            min_confidence: A probability from 0 to 1. A label that is less likely than this is replaced by None.
            on_error: What to do with a pair that cannot be scored, such as one with an empty text. "raise" raises an
                error. "report" puts the reason in that pair's answer, and scores the other pairs.

        Returns:
            A dict for one pair, and otherwise a list with a dict for each pair, in the order of the input. Both have
            `to_pandas()`, and display as a table in a notebook. A dict has these keys:

            - `label`: the most likely label. With windows, it is entailment if that reaches the model's threshold.
            - `probabilities`: a dict from each label to its probability, after debiasing and calibration.
            - `truncated`: whether the model left any of the text unread.
            - `evidence`, except with `long="cut"`: `[start, end]`, where `premise[start:end]` is the text that decided.
            - `error`: why the pair was not scored, in which case the other values are None. A pair that is `unreadable`
              or too long always has this key. With `on_error="report"` every pair has it, if only as None.

        Raises:
            InputError: If an argument is not valid, or if a pair cannot be scored and `on_error` is "raise".

        Examples:
            >>> model = nli_dist.load_model("runs/first")
            >>> answer = model.predict("A man plays a guitar.", "Nobody is making music.")
            >>> answer["label"], answer["truncated"]
            ('contradiction', False)
            >>> model.predict([("A man plays a guitar.", "")], on_error="report")[0]["error"]
            'The hypothesis of pair 1 must be text of 1 to 1,000,000 characters.'
        """
        (texts, is_one_pair), answering = listed_pairs(premises, hypotheses), AnswerOptions(min_confidence, on_error)
        model = copy.copy(self.reading(long, max_length, window, window_label))
        model.debias = self.debias_with(rule, strength)
        problems = [text_problem(number, *pair) for number, pair in enumerate(zip(*texts, strict=True), 1)]
        if any(problems) and not answering.reports:
            raise InputError(next(filter(None, problems)))
        if self.warns_of_unknown and self.warn_of_unknown("the pairs given", *usable(problems, *texts)):
            self.warns_of_unknown = False
        problems = model.with_unreadable(*texts, problems)
        verdicts = []
        if not all(problems):
            readable = usable(problems, *texts)
            logits = model.read(*readable, [model.debias.rule])
            warn_of_truncation(logits.truncated)
            verdicts = model.verdicts(readable[0], logits)
        finished = map(answering.finished, verdicts)
        answers = (failed(each, windowed=bool(model.windowing)) if each else next(finished) for each in problems)
        predictions = list(map(Prediction.of, answers, *texts))
        return predictions[0] if is_one_pair else Predictions(predictions)

    def check(self, answer: str, passages: str | Iterable[str], *, min_precision: float | None = None) -> CheckedAnswer:
        """Check each sentence of an answer against some passages. The model needs NLI's labels.

        Args:
            answer: The text to check. It may be written in Markdown.
            passages: One text of any length, or a list of them.
            min_precision: The precision, such as 0.95, that "supported" must have had on the model's validation data.

        Returns:
            A dict with `supported` (whether every claim is), `score` (that of the weakest claim) and `claims`. With
            `min_precision`, `threshold` has the lowest `score` that counts, its `precision` and its `recall`. A claim has:

            - `text` and `span`: the claim, which is `answer[start:end]`.
            - `verdict`: "supported", "contradicted" or "unsupported".
            - `score`: the probability that the passages support the claim.
            - `evidence`: the `passage`, from 0, and the `span` in it that decided. If several sentences decided
              together, `also` lists the others. It is None for an unsupported claim.
            - `conflict`: a place in another passage that says the opposite, or None.

            What cannot be checked, such as an empty answer, is not supported, and has the reason in `error`. A notebook
            displays the claims as a table, and `to_pandas()` has a row for each.

        Raises:
            InputError: If an argument is not valid, or if the validation data did not reach `min_precision`.

        Examples:
            >>> result = model.check("Masks reduce spread. Bleach is a cure.", ["Masks cut the spread of the virus."])
            >>> result["supported"], [claim["verdict"] for claim in result["claims"]]
            (False, ['supported', 'unsupported'])
        """
        checker, texts = Checker(self, min_precision), checked_texts(answer, passages)
        result = CheckedAnswer(next(checker.check([texts])))
        result.passages = texts[1]
        return result

    def as_teacher(self) -> Self:
        """Return a copy that reads as a teacher with `data.long=cut` does: it truncates, but its expert reads all the text."""
        other = copy.copy(self)
        other.windowing, other.cuts_for_expert = None, False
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
        reasons = iter(self.unreadable(*usable(problems, premises, hypotheses)))
        return [problem or next(reasons) for problem in problems]

    def warn_of_unknown(self, name: str, premises: Sequence[str], hypotheses: Sequence[str]) -> bool:
        """Warn if the tokenizer does not know many of the words in the set `name`. Return whether it warned."""
        return warn_of_unknown(name, premises, hypotheses, self.token_ids, self.unknown_id)

    def with_labels(self, names: Sequence[str]) -> Self:
        """Return a copy that shares the weights and has new label names. Labels with the same new name are merged."""
        other, old = copy.copy(self), self.labels
        other._name_logits(names)
        if [name == "entailment" for name in names] != [name == "entailment" for name in old]:
            other.operating_point = None
        other.ignores_unrelated = self.ignores_unrelated and tuple(names) == old
        new = dict(zip(old, names, strict=True))
        other.label_mappings = [
            {key: new.get(name, name) for key, name in each.items()} for each in self.label_mappings
        ]
        if self.aligned_labels is not None:
            other.aligned_labels = {key: new[label] for key, label in self.aligned_labels.items()}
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
                other.expert = MergedExpert(self.expert, tuple(map(other.labels.index, names)))
        return other

    def _name_logits(self, names: Sequence[str]) -> None:
        self.labels = tuple(dict.fromkeys(names))
        if len(self.labels) < 2:
            raise ModelLabelsError("{setting} names every label '{name}'. A model needs two or more.", name=names[0])
        if len(self.labels) < len(names):
            self.merged = tuple(self.labels.index(names[place]) for place in self.merged or range(len(names)))

    def verdicts(self, premises: Sequence[str], logits: Logits) -> list[dict[str, Any]]:
        """Return each row's answer as a dict, in the form that `predict` documents."""
        probabilities, choices = self.probabilities(logits, self.debias).tolist(), logits.choices(self.debias).tolist()
        evidence, answers = logits.evidence(self.debias), []
        for row, cut in enumerate(logits.cut_rows.tolist()):
            if row in logits.problems:
                answers.append(failed(logits.problems[row], windowed=True))
                continue
            by_label = dict(zip(self.labels, probabilities[row], strict=True))
            span = {"evidence": evidence.get(row, [0, len(premises[row])])} if self.windowing else {}
            answers.append({"label": self.labels[choices[row]], "probabilities": by_label, "truncated": cut, **span})
        return answers

    def summary(self) -> ModelSummary:
        windows = None
        if self.windowing and (self.windowing.required or self.windowing.size):
            windows = {"size": self.windowing.size or self.default_window, "max_length": self.max_length}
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

    def read(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str] = ()) -> Logits:
        """Return the logits of each pair and of `rules`. A long pair is read in windows, unless `long` is "cut"."""
        if self.windowing and self.reads_both_texts and len(premises):
            return read_pairs(self, self.windowing, premises, hypotheses, rules)
        return self.logits(premises, hypotheses, rules)

    def window_reader(self, windowing: Windowing, rules: Collection[str]) -> WindowReader:
        proves = windowing.proves(self.labels)
        assert proves is not None
        sizes = WindowSizes(self.max_length, self.longest, self.overhead, self.default_window, windowing.size)
        point = self.operating_point or OperatingPoint()
        is_nli = windowing.is_nli(self.labels)
        combination = Combination(self.labels, proves, is_nli, self.temperatures, point, self.ignores_unrelated)
        return WindowReader(self, sizes, combination, partial(self.at_longest().logits, rules=rules))

    def recalibrated(self, logits: Logits) -> Logits:
        """Return logits that were read earlier, with their windows combined by this model's present calibration."""
        changes: dict[str, Any] = {"temperatures": self.temperatures, "point": self.operating_point or OperatingPoint()}
        changes["ignores_unrelated"] = self.ignores_unrelated
        windows = (replace(each, combination=replace(each.combination, **changes)) for each in logits.windows)
        return replace(logits, windows=tuple(windows))

    def logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str] = ()) -> Logits:
        """Return the logits of each pair and of `rules` from one pass, in which a pair is truncated to `max_length`."""
        sizes = (len(premise) + len(hypothesis) for premise, hypothesis in zip(premises, hypotheses, strict=True))
        parts = [self._logits(premises[rows], hypotheses[rows], rules) for rows in runs(sizes, CHARACTERS_AT_ONCE)]
        return Logits.joined(parts)

    def _logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str]) -> Logits:
        logits = self._network_logits(premises, hypotheses, [rule for rule in self.method_rules if rule in rules])
        if self.merged is not None:
            temperature = self.temperatures.at(Debias())
            summed = merge_logits(logits.plain / temperature, self.merged)  # this sums the calibrated probabilities
            logits = Logits(summed * temperature, cut=logits.cut)
        if EXPERT in rules and self.expert is not None:
            seen = list(premises), list(hypotheses)
            for row in np.flatnonzero(logits.cut_rows & self.cuts_for_expert & self.reads_both_texts).tolist():
                seen[0][row], seen[1][row] = self.truncated_pair(premises[row], hypotheses[row])
            logits.rules[EXPERT] = logits.plain, self.expert.log_probabilities(*seen)
        return logits

    def probabilities(self, logits: Logits, debias: Debias) -> np.ndarray:
        probabilities = softmax(logits.scaled(debias, self.temperatures.at(debias)), axis=1)
        probabilities[list(logits.problems)] = 1 / len(self.labels)
        for answers in (each.answers(debias) for each in logits.windows):
            probabilities[answers.rows] = answers.probabilities
        return probabilities

    def log_probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        """Return calibrated log-probabilities without debiasing, so that this model can be another model's expert."""
        return log_softmax(self.logits(premises, hypotheses).plain / self.temperatures.at(Debias()), axis=1)

    def move_to(self, device: torch.device) -> None:
        """Move the network and the expert to a device. A network in int8 stays on the CPU."""
        for part in vars(self).values():
            if isinstance(part, torch.nn.Module) and self.precision != "int8":
                part.to(device)
            elif isinstance(part, Classifier):
                part.move_to(device)

    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        raise NotImplementedError
