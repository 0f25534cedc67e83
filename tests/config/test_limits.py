"""A small recipe cannot take much memory or time."""

import subprocess
import sys

import pytest

from nli_dist import InputError
from nli_dist.config.plain_yaml import MAX_DEPTH, from_yaml
from nli_dist.config.recipes import read_recipe
from nli_dist.config.schema import Config


def doubling(first, line, count=30):
    return "\n".join([f"a0: &a0 {first}", *(f"a{n}: &a{n} {line.replace('X', f'*a{n - 1}')}" for n in range(1, count))])


BOMBS = {
    "aliases": (doubling("[x, x]", "[X, X, X, X, X, X, X, X, X]", 12), "too large"),
    "merges": (doubling("{k: v}", "{<<: [X, X, X]}"), "too large"),
    "long-text": (doubling("x" * 100_000, "[X, X]", 8), "too large"),
    "brackets": ("a: " + "[" * 5000 + "]" * 5000, "nested more than 32 deep"),
    "deep-aliases": (doubling("[x]", "[X]", 150), "nested more than 32 deep"),
    "cycle": ("a: &a [*a]", "inside the value"),
    "date": ("a: 2026-13-45", "not valid YAML"),
}
CAPPED = """
import resource, sys
from nli_dist import InputError
from nli_dist.config.plain_yaml import from_yaml
resource.setrlimit(resource.RLIMIT_AS, (300_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for file in sys.argv[1:]:
    try:
        from_yaml(open(file).read(), "it")
    except InputError as error:
        print(error)
"""


def test_each_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    for name, (text, _) in BOMBS.items():
        (tmp_path / name).write_text(text)
    lines = subprocess.check_output([sys.executable, "-c", CAPPED, *BOMBS], cwd=tmp_path, text=True).splitlines()
    for line, (_, message) in zip(lines, BOMBS.values(), strict=True):
        assert message in line


def test_ordinary_aliases_and_the_deepest_nesting_are_read():
    assert from_yaml("a: &x {b: [1]}\nc: {<<: *x, d: 2}", "it") == {"a": {"b": [1]}, "c": {"b": [1], "d": 2}}
    assert str(from_yaml("[" * MAX_DEPTH + "1" + "]" * MAX_DEPTH, "it")).count("[") == MAX_DEPTH


@pytest.mark.parametrize("override", ["data.test=" + "[" * 5000, "a." * 5000 + "b=1"], ids=["value", "key"])
def test_an_override_has_the_same_limit(override):
    with pytest.raises(InputError, match="nested more than 32 deep"):
        read_recipe(None, [override], Config)
