"""Users' method classes: which source files they need, and how they reach processes that cannot import them."""

import sys
import sysconfig
from pathlib import Path
from types import ModuleType

USER_METHODS: dict[str, type] = {}
"""The method classes from outside nli-dist that this process has looked up, by `method.name`."""
SHIPPED_METHODS: dict[str, bytes] = {}
"""The pickled method classes that the driver sent to this process, by `method.name`. They are never read from a file.

A class stays pickled until it is needed, so a Ray Data task that uses no model does not import torch.
"""


def is_library_file(file: str) -> bool:
    """Return whether a source file belongs to Python, an installed package or nli-dist, and so not to the user."""
    library_folders = (Path(sysconfig.get_path("stdlib")), Path(__file__).parent)
    path = Path(file)
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, library_folders))


def user_modules(method: type) -> list[ModuleType]:
    """Return the user's modules that a class needs: the one that defines it, and those imported at their top level.

    Installed packages and `__main__` are left out, so the list is empty for a class from an installed package.
    """
    modules: dict[str, ModuleType] = {}
    pending = [method.__module__]
    while pending:
        name = pending.pop()
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None)
        if module is None or name in modules or not isinstance(file, str) or is_library_file(file):
            continue
        modules[name] = module
        pending.append(name.rpartition(".")[0])
        for value in vars(module).values():
            if isinstance(value, ModuleType):
                pending.append(value.__name__)
            elif callable(value) and isinstance(defined_in := getattr(value, "__module__", None), str):
                pending.append(defined_in)
    return [module for name, module in modules.items() if name != "__main__"]


def user_source_files(method: type) -> dict[str, str]:
    """Return the source code of the user's modules that a class needs, by the relative path of each file."""
    files = {}
    for module in user_modules(method):
        name = module.__name__.replace(".", "/") + ("/__init__.py" if hasattr(module, "__path__") else ".py")
        files[name] = Path(module.__file__ or "").read_text(encoding="utf-8-sig")
    return files
