"""`docs/configuration.md` and the examples in docstrings agree with the code."""

import doctest
from importlib import import_module
from typing import Literal, get_args, get_origin

import pytest

from docs import generate
from nli_dist.config.base import Settings
from nli_dist.config.sections import WholeRecipe
from nli_dist.methods import METHODS


def parts(annotation):
    """Yield a type, and every type inside it."""
    yield annotation
    for inner in get_args(annotation):
        yield from parts(inner)


def fields_under(settings):
    """Yield the class, name and type of every setting in a class, and in the sections that it contains."""
    for name, field in settings.model_fields.items():
        yield settings, name, field.annotation
        for inner in parts(field.annotation):
            if isinstance(inner, type) and issubclass(inner, Settings):
                yield from fields_under(inner)


def test_the_page_is_up_to_date():
    page = generate.PAGE.read_text(encoding="utf-8")
    assert generate.regenerate(page) == page, "Run `python docs/generate.py`."


def test_every_setting_is_on_the_page_with_all_of_its_choices():
    page = generate.PAGE.read_text(encoding="utf-8")
    fields = list(fields_under(WholeRecipe))
    fields += [field for method in METHODS.values() for field in fields_under(method.schema) if field[1] != "name"]
    docstrings = {settings: generate.field_docstrings(settings) for settings in {field[0] for field in fields}}
    assert len(fields) > 100
    for settings, name, annotation in fields:
        docstring = docstrings[settings].get(name)
        assert docstring and docstring in page, f"{settings.__name__}.{name} is not documented."
        choices = [value for part in parts(annotation) if get_origin(part) is Literal for value in get_args(part)]
        assert [value for value in choices if f"`{value}`" not in docstring] == [], f"{settings.__name__}.{name}"


class Example(Settings):
    rate: float = 3e-5
    """A docstring of
    two lines, with a | in it."""
    names: tuple[str, ...] = ("a", "b")
    """Some names."""
    bare: bool = True


def test_a_table_has_each_fields_key_default_and_docstring():
    assert generate.table(Example, "x.", skip=["bare"]).splitlines()[2:] == [
        r"| `x.rate` | `3e-5` | A docstring of two lines, with a \| in it. |",
        "| `x.names` | `[a, b]` | Some names. |",
    ]
    with pytest.raises(ValueError, match=r"Example\.bare has no docstring"):
        generate.table(Example)


@pytest.mark.parametrize("module", ["errors", "methods.base", "methods.targets"])
def test_the_examples_in_docstrings_run(module):
    result = doctest.testmod(import_module(f"nli_dist.{module}"))
    assert result.attempted and not result.failed
