"""`pyproject.toml` declares all that the package imports, and its ranges fit the versions that are tested."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
PINS = {
    canonicalize_name(name): Version(version)
    for name, version in (line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines()[1:])
}
WITH_PRIVATE_APIS = ("deepspeed", "mlflow", "openpyxl", "ray", "torch", "transformers")
OLDEST_TRIED = {"typer": Version("0.18")}


def ranges(*lists):
    requirements = [Requirement(line) for lines in lists for line in lines]
    return [(canonicalize_name(each.name), each.specifier) for each in requirements]


def imported_modules():
    for file in (ROOT / "nli_dist").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_imported_package_is_declared():
    declared, providers = dict(ranges(PROJECT["dependencies"], EXTRAS["onnx"])), packages_distributions()
    imported = {name.partition(".")[0] for name in imported_modules()} - {"nli_dist", *sys.stdlib_module_names}
    undeclared = [name for name in imported if declared.keys().isdisjoint(map(canonicalize_name, providers[name]))]
    assert "torch" in imported and undeclared == []


def test_every_requirement_has_a_pin_inside_its_range():
    for name, allowed in ranges(PROJECT["dependencies"], *EXTRAS.values()):
        assert name in PINS and PINS[name] in allowed, name


def test_no_range_starts_below_the_minor_release_that_was_tried():
    for name, allowed in ranges(PROJECT["dependencies"], EXTRAS["onnx"]):
        (lowest,) = (Version(part.version) for part in allowed if part.operator in (">=", "=="))
        tried = OLDEST_TRIED.get(name, PINS[name])
        assert (lowest.major, lowest.minor) == (tried.major, tried.minor), name


def test_the_next_minor_release_is_refused_where_private_apis_are_used():
    allowed = dict(ranges(PROJECT["dependencies"]))
    for name in WITH_PRIVATE_APIS:
        assert f"{PINS[name].major}.{PINS[name].minor + 1}" not in allowed[name], name
