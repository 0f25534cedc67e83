"""Train natural-language-inference models that do not lean on shortcuts.

What this module exports is the whole public API. Each name is imported on first use, so that `import nli_dist` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nli_dist.errors import InputError, NliDistError, RunError

if TYPE_CHECKING:
    from nli_dist.workflows.audit import audit
    from nli_dist.workflows.compare import compare
    from nli_dist.workflows.demo import demo
    from nli_dist.workflows.evaluate import evaluate
    from nli_dist.workflows.export import export
    from nli_dist.workflows.models import load_model
    from nli_dist.workflows.predict import predict
    from nli_dist.workflows.promote import promote, rollback
    from nli_dist.workflows.study import study
    from nli_dist.workflows.train import train
    from nli_dist.workflows.tune import tune

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "NliDistError",
    "RunError",
    "audit",
    "compare",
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

_MODULES = {"load_model": "models", "rollback": "promote"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nli_dist' has no attribute '{name}'")
    return getattr(import_module(f"nli_dist.workflows.{_MODULES.get(name, name)}"), name)
