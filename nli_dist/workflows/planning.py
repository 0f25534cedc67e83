"""Check a run's settings and data, with no cluster. Whatever can be refused early is refused here."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from nli_dist.config.recipes import Overrides, Recipe, override_keys
from nli_dist.config.schema import Config
from nli_dist.config.sections import read_for
from nli_dist.data.cache import Cache, digest
from nli_dist.data.rows import Rows, hold_out, load_rows
from nli_dist.data.sources import resolve
from nli_dist.data.tokens import PairTokenizer
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.debias import EXPERT
from nli_dist.inference.classifier import check_rule
from nli_dist.inference.saved import Card
from nli_dist.labels import align, label_set
from nli_dist.methods import method_options
from nli_dist.models.experts import LINEAR_EXPERTS
from nli_dist.models.pretrained import Architecture
from nli_dist.storage import Location
from nli_dist.training.folder import RunFolder
from nli_dist.training.identity import check_same_run, complete, may_change
from nli_dist.training.schedule import Schedule
from nli_dist.workflows.models import locate_saved

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class Plan:
    config: Config
    folder: RunFolder
    cache: Cache
    tokenizer: PairTokenizer
    labels: tuple[str, ...]
    train: Rows
    validation: Rows
    tests: dict[str, Rows]
    earlier_model: Location | None

    @property
    def fingerprints(self) -> dict[str, str]:
        tests = {f"test.{name}": rows.fingerprint for name, rows in self.tests.items()}
        return {"train": self.train.fingerprint, "validation": self.validation.fingerprint, **tests}

    @property
    def steps(self) -> int:
        return Schedule(self.config.train, len(self.train)).steps


def resolve_config(recipe: Recipe, overrides: Overrides) -> Config:
    return check_config(read_for("train", recipe, overrides)[0])


def check_config(values: dict[str, Any]) -> Config:
    """Check every setting that can be checked without opening a file, and give the run a folder."""
    config = complete(Config.parse(values))
    rules = method_options(config.method).rules
    if config.debias.rule != "auto":
        check_rule(config.debias.rule, [*rules, EXPERT], f"debias.rule: {config.method.name}, with these settings,")
    elif not rules and config.debias.strength not in ("auto", 0):
        raise InputError(
            f"debias.strength needs a rule, and {config.method.name} has none of its own. Set debias.rule=expert."
        )
    if config.output_dir is not None:
        return config
    return with_keys(config, {"output_dir": f"runs/{config.method.name}-{settings_digest(config)}"})


def settings_digest(config: Config, *more: object) -> str:
    """Names a default folder, so that the same command finds it again. Defaults are left out: releases add keys."""
    defaults = complete(Config.parse({"data": {"train": "-"}, "method": config.method.name})).flat()
    own = {key: value for key, value in config.flat().items() if value != defaults.get(key)}
    return digest({key: value for key, value in own.items() if not may_change(key) or key.startswith("data.")}, *more)[
        :8
    ]


def with_keys(config: Config, changes: dict[str, Any]) -> Config:
    return Config.parse(override_keys(config.model_dump(), changes))


def plan_run(config: Config) -> Plan:
    assert config.output_dir is not None
    folder, data = RunFolder(Location.of(config.output_dir)), config.data
    check_same_run(folder, config)
    validation_source = resolve(data.validation) if isinstance(data.validation, str) else None
    train_source, test_sources = resolve(data.train), {name: resolve(spec) for name, spec in data.test.items()}
    tokenizer = _tokenizer(config.encoder, data.max_length)

    cache = Cache.at(data.cache_dir or (None if folder.root.is_local else default_remote_cache(folder.root)))
    train = load_rows(train_source, data.reading, cache, slices=data.slices if validation_source is None else ())
    labels = _labels(config, train)
    if validation_source is None:
        assert not isinstance(data.validation, str)
        train, validation = hold_out(train, data.validation, data.seed, cache)
    else:
        validation = load_rows(validation_source, data.reading, cache, slices=data.slices, allowed=labels)
    if align(labels, validation.label_counts).labels != labels:
        raise InputError(f"data.validation must have the training set's labels: {', '.join(labels)}.")
    tests = {
        name: load_rows(source, data.reading, cache, slices=data.slices, allowed=labels)
        for name, source in test_sources.items()
    }

    options = method_options(config.method)
    _check_expert(config.debias.expert, labels)
    earlier = None if options.earlier_run is None else locate_saved(options.earlier_run)
    plan = Plan(config, folder, cache, tokenizer, labels, train, validation, tests, earlier)
    check_same_run(folder, config, plan.fingerprints)
    return plan


def default_remote_cache(output_dir: Location) -> str | None:
    """A run on S3 may span nodes, so unless a cache is named, it keeps one in its own bucket."""
    return None if Cache.is_named() else f"s3://{output_dir.path.split('/')[0]}/nli-dist-cache"


def warn_of_long_warmup(plan: Plan) -> None:
    if plan.config.train.warmup_steps > plan.steps:
        logger.warning(
            "train.warmup_steps=%d is longer than the run (%d steps), so the learning rate never reaches train.lr.",
            plan.config.train.warmup_steps,
            plan.steps,
        )


def _tokenizer(encoder: str, max_length: int) -> PairTokenizer:
    tokenizer, longest = (_inspect.__wrapped__ if Path(encoder).exists() else _inspect)(encoder)
    if max_length > longest:
        raise InputError(f"data.max_length={max_length} is more than the {longest} tokens that {encoder} takes.")
    return tokenizer


@lru_cache(maxsize=4)
def _inspect(encoder: str) -> tuple[PairTokenizer, int]:
    architecture = Architecture.named(encoder)
    return architecture.tokenizer, architecture.longest


def _labels(config: Config, train: Rows) -> tuple[str, ...]:
    seen = train.label_counts
    if len(seen) < 2:
        raise InputError(
            f"Every row of {config.data.train} is labelled '{next(iter(seen))}'. Training needs two labels or more."
        )
    labels = label_set(seen)
    if align(labels, seen).labels != labels:
        raise InputError(
            f"{config.data.train} mixes two-way and three-way NLI labels: {', '.join(labels)}. Use one kind."
        )
    return labels


def _check_expert(name: str, labels: tuple[str, ...]) -> None:
    if name in LINEAR_EXPERTS:
        return
    if "://" not in name and not Path(name).expanduser().exists():
        raise InputError(
            f"debias.expert={name} is neither an expert nor a model's folder. {suggestion(name, LINEAR_EXPERTS)}"
        )
    if (own := Card.read(locate_saved(name)).labels) != labels:
        raise InputError(f"debias.expert={name} has the labels {', '.join(own)}, not the training set's.")
