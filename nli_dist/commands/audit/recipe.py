"""The recipe and the next steps that an audit suggests."""

import math
import shlex
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from nli_dist.arguments.output import CLEAN
from nli_dist.arguments.sets import InputSet
from nli_dist.commands.audit.findings import Audit, score_text
from nli_dist.config.plain_yaml import to_yaml
from nli_dist.data.rows import Rows
from nli_dist.data.samples import sample_texts
from nli_dist.evaluation.partial_input import TEXTS
from nli_dist.io.cache import Cache
from nli_dist.io.readers.filtered_copy import Copy
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import as_files, is_hub
from nli_dist.io.storage import Location
from nli_dist.labels import BINARY, NLI, is_nli
from nli_dist.text.twins import make_twins
from nli_dist.text.words import length

_ENGLISH, _MULTILINGUAL = "cross-encoder/ms-marco-MiniLM-L6-v2", "google-bert/bert-base-multilingual-cased"
_KNOWS_NLI = "cross-encoder/nli-deberta-v3-small"
_LARGE_SET_ROWS = 20_000
_ENOUGH_STEPS, _MAX_EPOCHS = 1500, 5
_TOKENS_PER_WORD = 1.4
_MAX_IMBALANCE = 3  # This is the ratio of the commonest label's rows to the rarest label's.
_TRIALS = 8
_CURATE_OUT = "reports/curate"
_DOUBTS_OUT = "reports/doubts"  # `curate` may not write to the folder of the clean file that it reads.


def recipe_text(dataset: InputSet, path: str, rows: Rows, audit: Audit, slices: Sequence[str]) -> str:
    """Return a recipe as YAML, with a comment for each setting that a finding led to. `path` is the training set's
    location."""
    texts = sample_texts(rows, 2000)
    data = {"train": path if is_hub(path) else Location.of(path).uri}
    data |= dataset.options.model_dump(mode="json", exclude_defaults=True)
    start, reasons = _starting_point(len(rows), audit)
    recipe: dict[str, Any] = {"data": data} | start
    if slices:
        recipe["data"]["slices"] = list(slices)
    tokens = _TOKENS_PER_WORD * np.quantile([length(p) + length(h) for p, h in zip(*texts, strict=True)], 0.95)
    if tokens > 128:
        recipe["data"]["max_length"] = 256 if tokens <= 256 else 512
        reasons.append("data.max_length is raised, since many pairs are long.")
    text, reason = _choose_expert(audit)
    if text:
        recipe["debias"] = {"rule": "expert", "expert": text}
    reasons.append(reason)
    overlap = [audit["artifacts"][name] for name in ("overlap", "subset")]
    entails = any(part["significant"] and part["leans_to"] == "entailment" for part in overlap)
    if entails and audit["english"] and tuple(audit["labels"]) in (NLI, BINARY) and make_twins(*texts, 20, "probe"):
        recipe["data"]["augment"] = {"word_order": 0.1}
        reasons.append("Word-order twins are added, since rows with high word overlap lean to entailment.")
    counts = [part["n"] for part in audit["labels"].values()]
    if max(counts) > _MAX_IMBALANCE * min(counts):
        recipe["train"] |= {"class_weights": "balanced", "select_by": "macro_f1"}
        reasons.append("The labels are weighted, since one is much rarer than another.")
    recipe["tune"] = _search(recipe["train"])
    reasons.append(
        "`nli-dist tune` searches around these settings, as the section `tune` says. `train` does not read it."
    )
    comments = ["Written by `nli-dist audit`. It holds out validation rows, unless you set data.validation.", *reasons]
    return "".join(f"# {line}\n" for comment in comments for line in textwrap.wrap(comment, 118)) + to_yaml(recipe)


def _starting_point(rows: int, audit: Audit) -> tuple[dict[str, Any], list[str]]:
    """Return the settings that choose the initial model and how long it trains, and the reasons for them."""
    if audit["english"] and rows < _LARGE_SET_ROWS and is_nli(audit["labels"]):
        train = {"init_from": _KNOWS_NLI, "keep_initial": 0.5, "epochs": 3, "batch_size": 16, "lr": 3e-5}
        return {"train": train | {"weight_decay": 0.01}}, [
            "The run starts from a model that knows NLI, since this set is too small to teach it. That model was "
            "trained on SNLI and MultiNLI, and has NLI's three labels. train.keep_initial averages its weights with "
            "the trained ones, so that it keeps its general skill."
        ]
    batch = 64 if rows >= _LARGE_SET_ROWS else 32
    epochs = min(math.ceil(_ENOUGH_STEPS / math.ceil(rows / batch)), _MAX_EPOCHS)
    train = {"epochs": epochs, "batch_size": batch, "lr": 1e-4 if audit["english"] else 3e-5, "weight_decay": 0.01}
    reasons = [] if audit["english"] else ["The encoder is multilingual, since the text does not look English."]
    return {"encoder": _ENGLISH if audit["english"] else _MULTILINGUAL, "train": train}, reasons


def _search(train: dict[str, Any]) -> dict[str, Any]:
    """Return a small search around the recipe's learning rate and batch size."""
    rates = [float(f"{train['lr'] * factor:.0e}") for factor in (1 / 3, 3)]
    batch_sizes = [train["batch_size"] // 2, train["batch_size"]]
    objective = {"objective": train["select_by"]} if "select_by" in train else {}
    space = {"train.lr": {"loguniform": rates}, "train.batch_size": {"choice": batch_sizes}}
    return {"trials": _TRIALS, **objective, "space": space}


def _choose_expert(audit: Audit) -> tuple[str | None, str]:
    """Return the text ("premise" or "hypothesis") whose shortcut the recipe subtracts, or None, and the reason.

    It is the text whose model beats the commonest label by the most. That is measured on the other sets if there are
    any, and otherwise on held-out groups.
    """
    # `repr` escapes any line break in a set's name, which would otherwise end the YAML comment.
    test_sets = {repr(name): results for name, results in audit["leakage"].items() if results["hypothesis_only"]}
    test_sets = test_sets or {"held-out groups of this set": audit}
    working = [
        (scores["accuracy"] - scores["majority"], text, where)
        for where, results in test_sets.items()
        for text in TEXTS
        if (scores := results[f"{text}_only"]) and scores["significant"]
    ]
    if not working:
        tried = " or ".join(test_sets)
        return None, f"Nothing is subtracted, since neither text alone clearly beats the commonest label on {tried}."
    _, text, where = max(working)
    scores = test_sets[where][f"{text}_only"]
    return text, (
        f"The expert rule subtracts what the {text} alone gives away, since that is the strongest shortcut on {where}: "
        f"it scores {score_text(scores)}, against {scores['majority']:.1%} for the commonest label."
    )


def next_steps(dataset: InputSet, others: Sequence[InputSet], audit: Audit, recipe: str | None) -> list[str]:
    """Return the suggested next steps. The commands in them read the set with the same flags as the audit did."""
    steps, training_set, settings = [], dataset.source.spec, []
    in_memory = any(each.source.table for each in (dataset, *others))
    if audit["duplicates"]["n"] or any(leaks["n"] for leaks in audit["leakage"].values()):
        against = [word for other in others for word in ("--against", other.source.spec)]
        curate = shlex.join(["nli-dist", "curate", dataset.source.spec, *against, *_reading_flags(dataset)])
        if in_memory:
            curate = f"nli_dist.curate in Python, with the same sets and `reading`, and with out={_CURATE_OUT!r}"
        steps.append(f"See which rows are repeats, conflicts or leaks, and get a clean file: {curate}")
        files = PairReader(as_files(dataset.source, Cache.at()), dataset.options).files()
        training_set = f"{_CURATE_OUT}/{CLEAN}{Copy(files[:1]).suffix}"
        settings.append(f"data.train={training_set}")
    if recipe:
        train, tune = (shlex.join(["nli-dist", command, recipe, *settings]) for command in ("train", "tune"))
        steps += [f"Train a recipe that suits these findings: {train}", f"Or search for better settings: {tune}"]
    else:
        steps.append(
            "For a recipe that suits these findings, give the audit a folder that has no recipe.yaml of yours."
        )
        steps += [f"To train your own recipe on the clean file, add {shlex.join(settings)}"] if settings else []
    steps.append("Then `nli-dist evaluate` says which shortcuts the model leans on.")
    if settings or not dataset.source.table:
        doubts = ["nli-dist", "curate", training_set, "--run", "RUN", "--out", _DOUBTS_OUT, *_reading_flags(dataset)]
        steps.append(f"See which labels it doubts, where RUN is its folder: {shlex.join(doubts)}")
    return steps


def _reading_flags(dataset: InputSet) -> list[str]:
    options, labels = dataset.options, dataset.options.labels
    flags = [word for role, name in options.columns if name for word in (f"--{role}-column", name)]
    if labels:
        flags += ["--labels", ",".join(map("=".join, labels.items()) if isinstance(labels, dict) else labels)]
    flags += ["--encoding", options.encoding] if options.encoding != "utf-8" else []
    flags += [] if options.header else ["--no-header"]
    return [*flags, "--skip-bad-rows"] if options.skip_bad_rows else flags
