"""Train natural-language-inference (NLI) models that do not lean on shortcuts.

An NLI model reads a premise and a hypothesis, and says whether the premise entails the hypothesis, contradicts it, or
neither. Training data often gives the answer away, for example through the word "not" in the hypothesis, and a model
that learns such a shortcut fails on new data. This package finds shortcuts, trains against them on one machine or on a
Ray cluster, and measures the result.

Each function does what the command of the same name does:

- `audit` finds the shortcuts in a data set, and `curate` writes a cleaner copy of it.
- `train` trains one model, `tune` searches for its settings, and `study` compares variants over several seeds.
- `evaluate` and `compare` score models, `predict` labels a data set, and `check` checks answers against passages.
- `promote` and `rollback` choose the registered model to serve, and `export` writes a model for other tools.
- `demo` shows these steps on a small example.

`load_model` opens a model for use in your process. To write a training method, subclass `Method`, and see
`MethodOptions`, `Targets` and `View`. Every expected failure raises an `NliDistError`.

The names in `__all__` are the whole public API. Each is imported on first use, so `import nli_dist` is quick.

Example:
    import nli_dist

    nli_dist.train(None, {"data.train": "train.jsonl", "method.name": "ldcrn", "output_dir": "runs/first"})
    model = nli_dist.load_model("runs/first")
    model.predict(["A dog runs in the park."], ["An animal is outside."])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nli_dist.errors import InputError, NliDistError, RunError

if TYPE_CHECKING:
    from nli_dist.arguments.models import load_model
    from nli_dist.commands.audit.command import audit
    from nli_dist.commands.check.command import check
    from nli_dist.commands.compare.command import compare
    from nli_dist.commands.curate.command import curate
    from nli_dist.commands.demo.command import demo
    from nli_dist.commands.evaluate.command import evaluate
    from nli_dist.commands.export.command import export
    from nli_dist.commands.predict.command import predict
    from nli_dist.commands.promote.command import promote, rollback
    from nli_dist.commands.study.command import study
    from nli_dist.commands.train.command import train
    from nli_dist.commands.tune.command import tune
    from nli_dist.data.packing import View
    from nli_dist.methods.base import Method, MethodOptions
    from nli_dist.methods.targets import Targets

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Method",
    "MethodOptions",
    "NliDistError",
    "RunError",
    "Targets",
    "View",
    "audit",
    "check",
    "compare",
    "curate",
    "demo",
    "evaluate",
    "export",
    "load_model",
    "predict",
    "promote",
    "rollback",
    "study",
    "train",
    "tune",
]

_COMMANDS = (
    *("audit", "check", "compare", "curate", "demo", "evaluate"),
    *("export", "predict", "promote", "study", "train", "tune"),
)
_MODULES = {
    **{name: f"commands.{name}.command" for name in _COMMANDS},
    "rollback": "commands.promote.command",
    "load_model": "arguments.models",
    "Method": "methods.base",
    "MethodOptions": "methods.base",
    "Targets": "methods.targets",
    "View": "data.packing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nli_dist' has no attribute '{name}'")
    return getattr(import_module(f"nli_dist.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
