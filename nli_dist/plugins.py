"""Users' own method classes: where their code is, and how they reach processes that cannot import it."""

import sys
import sysconfig
from pathlib import Path
from types import ModuleType

OUTSIDE: dict[str, type] = {}
"""The method classes from outside the package that this process has looked up, by `method.name`."""
SHIPPED: dict[str, bytes] = {}
"""Those that the process which started this one sent along. Nothing here is ever read from a file.

A class stays pickled until it is asked for, so a Ray Data task that needs no model imports no torch.
"""


def is_library_file(file: str) -> bool:
    """Whether a source file is Python's, an installed package's or nli-dist's, and so not the user's own."""
    homes = (Path(sysconfig.get_path("stdlib")), Path(__file__).parent)
    path = Path(file)
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(map(path.is_relative_to, homes))


def own_modules(kind: type) -> list[ModuleType]:
    """The class's module, and the user's other modules that it imports at its top. None for an installed class."""
    found: dict[str, ModuleType] = {}
    waiting = [kind.__module__]
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None)
        if module is None or name in found or not isinstance(file, str) or is_library_file(file):
            continue
        found[name] = module
        waiting.append(name.rpartition(".")[0])
        for value in vars(module).values():
            if isinstance(value, ModuleType):
                waiting.append(value.__name__)
            elif callable(value) and isinstance(home := getattr(value, "__module__", None), str):
                waiting.append(home)
    return [module for name, module in found.items() if name != "__main__"]


def own_files(kind: type) -> dict[str, str]:
    """The source of `own_modules`, by the relative path that each is imported from."""
    files = {}
    for module in own_modules(kind):
        name = module.__name__.replace(".", "/") + ("/__init__.py" if hasattr(module, "__path__") else ".py")
        files[name] = Path(module.__file__ or "").read_text(encoding="utf-8-sig")
    return files
