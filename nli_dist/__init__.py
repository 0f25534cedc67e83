"""Train natural-language-inference models that do not lean on shortcuts.

What this module exports is the whole public API. Each name is imported on first use, so that `import nli_dist` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nli_dist.errors import InputError, NliDistError, RunError

if TYPE_CHECKING:
    from nli_dist.arguments.models import load_model
    from nli_dist.commands.audit.command import audit
    from nli_dist.commands.compare.command import compare
    from nli_dist.commands.curate.command import curate
    from nli_dist.commands.demo import demo
    from nli_dist.commands.evaluate import evaluate
    from nli_dist.commands.export import export
    from nli_dist.commands.predict import predict
    from nli_dist.commands.promote.command import promote, rollback
    from nli_dist.commands.study.command import study
    from nli_dist.commands.train import train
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

_MODULES = {
    **{name: f"commands.{name}" for name in ("demo", "evaluate", "export", "predict", "train")},
    **{name: f"commands.{name}.command" for name in ("audit", "compare", "curate", "promote", "study", "tune")},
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
