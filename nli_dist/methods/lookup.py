"""Finding the class that `method.name` names: a built-in method, a package's entry point, or `my_module:MyMethod`."""

import ast
import inspect
import pickle
import sys
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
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
from nli_dist.plugins import SHIPPED_METHODS, USER_METHODS, is_library_file

ENTRY_POINTS = "nli_dist.methods"


def find_method(name: str, *, may_import: bool = True) -> type[Method[Any]]:
    """Return the method class with this name.

    Pass `may_import=False` for a name that comes from a saved model, so that opening a model never runs code.
    `my_module:MyMethod` is then found only if its module has been imported already.
    """
    if name in METHODS:
        return METHODS[name]
    with reporting_user_errors(name, InputError):
        method = pickle.loads(SHIPPED_METHODS[name]) if name in SHIPPED_METHODS else _look_up(name, may_import)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"method.name={name} is not a subclass of nli_dist.Method.")
    if method.losses is Method.losses:
        raise InputError(f"method.name={name} does not define losses(self, outputs, targets).")
    USER_METHODS[name] = method
    return method


def import_user_module(module: str) -> ModuleType:
    """Import a user's module from `PYTHONPATH` or the working directory, or raise an `InputError` that says why not."""
    if "" not in sys.path and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        with reporting_user_errors(module, InputError, let_pass=ModuleNotFoundError):
            return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import '{module}': there is no module '{error.name}' in this folder or on PYTHONPATH. "
            "A method is named as my_module:MyMethod, for the file my_module.py."
        ) from None


def code_fingerprint(method: type) -> str | None:
    """Return a digest of a user's method class, so that a resume can be refused if its code has changed.

    It covers the class and its base classes from outside nli-dist, without their comments and layout. nli-dist's
    classes are left out, so that a release may edit them and still resume stored runs. The result is None for a
    built-in method, and for a class whose source cannot be read.
    """
    classes = [
        base for base in method.__mro__ if issubclass(base, Method) and not base.__module__.startswith("nli_dist.")
    ]
    try:
        sources = [ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(base)))) for base in classes]
    except (OSError, TypeError, SyntaxError):
        return None
    return digest(sources) if sources else None


@contextmanager
def reporting_user_errors(name: str, as_error: type[NliDistError], let_pass: Any = ()) -> Iterator[None]:
    """Turn an exception in a user's method into a one-line `as_error` that names the file and line of their code.

    Exceptions of the type `let_pass` are raised unchanged. So are those from built-in methods, nli-dist's errors, and
    those that come from running out of memory or losing a worker.
    """
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lost_a_worker = any("torch/distributed/" in frame.filename for frame in frames)
        if name in METHODS or lost_a_worker or isinstance(error, (NliDistError, torch.OutOfMemoryError, let_pass)):
            raise
        user_frames = [each for each in frames if not (is_library_file(each.filename) or "<frozen" in each.filename)]
        last = (user_frames or frames)[-1]
        raise as_error(
            f"{name} failed at {Path(last.filename).name}, line {last.lineno}: "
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
    target: object = import_user_module(module)
    for part in path.split("."):
        if part not in vars(target):  # With getattr, a lazy module could import more code.
            raise InputError(f"method.name={name}: '{module}' has no class '{path}'.")
        target = vars(target)[part]
    return target
