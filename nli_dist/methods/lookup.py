"""From `method.name` to a class: one of ours, an installed package's entry point, or `my_module:MyMethod`."""

import ast
import inspect
import pickle
import sys
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from nli_dist.errors import InputError, NliDistError, first_line, suggestion
from nli_dist.io.cache import digest
from nli_dist.methods import METHODS
from nli_dist.methods.base import Method
from nli_dist.plugins import OUTSIDE, SHIPPED, is_library_file

ENTRY_POINTS = "nli_dist.methods"


def find_method(name: str, *, may_import: bool = True) -> type[Method[Any]]:
    """Without `may_import`, as for a name in a saved model, `my_module:MyMethod` must be imported already."""
    if name in METHODS:
        return METHODS[name]
    with blaming(name, InputError):
        found = pickle.loads(SHIPPED[name]) if name in SHIPPED else _look_up(name, may_import)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"method.name={name} is not a subclass of nli_dist.Method.")
    if found.losses is Method.losses:
        raise InputError(f"method.name={name} does not define losses(self, outputs, targets).")
    OUTSIDE[name] = found
    return found


def import_own(module: str) -> ModuleType:
    """Import a user's module, which may be in the working directory."""
    if "" not in sys.path and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        with blaming(module, InputError, let_pass=ModuleNotFoundError):
            return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import '{module}': there is no module '{error.name}' in this folder or on PYTHONPATH. "
            "A method is named as my_module:MyMethod, for the file my_module.py."
        ) from None


def code_fingerprint(kind: type) -> str | None:
    """A digest of a user's class, apart from its comments and layout. None for ours, or if its source is not at hand."""
    own = [base for base in kind.__mro__ if issubclass(base, Method) and not base.__module__.startswith("nli_dist.")]
    with suppress(OSError, TypeError, SyntaxError):
        return (
            digest([ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(base)))) for base in own]) if own else None
        )
    return None


@contextmanager
def blaming(name: str, as_error: type[NliDistError], let_pass: Any = ()) -> Iterator[None]:
    """Tell a failure of a user's method in one line, with the line of their code. Those of our methods pass through."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lost_a_worker = any("torch/distributed/" in frame.filename for frame in frames)
        if name in METHODS or lost_a_worker or isinstance(error, (NliDistError, torch.OutOfMemoryError, let_pass)):
            raise
        theirs = [
            frame for frame in frames if not (is_library_file(frame.filename) or "<frozen" in frame.filename)
        ] or frames
        raise as_error(
            f"{name} failed at {Path(theirs[-1].filename).name}, line {theirs[-1].lineno}: "
            f"{type(error).__name__}: {first_line(error)}"
        ) from None


def _look_up(name: str, may_import: bool) -> object:
    module, colon, path = name.partition(":")
    if not colon:
        installed = entry_points(group=ENTRY_POINTS)
        if name not in installed.names:
            raise InputError(f"Unknown method.name '{name}'. {suggestion(name, [*METHODS, *installed.names])}")
        return installed[name].load()
    if not may_import and module not in sys.modules:
        raise InputError(
            f"This model's network is defined by {name}, and opening a model imports nothing. If you trust that code, "
            f"`import {module}` first, or run `nli-dist --import {module} COMMAND ...`."
        )
    found: object = import_own(module)
    for part in path.split("."):
        if part not in vars(found):  # not getattr, with which a lazy module would import more
            raise InputError(f"method.name={name}: '{module}' has no class '{path}'.")
        found = vars(found)[part]
    return found
