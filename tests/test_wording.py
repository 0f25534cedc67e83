"""Messages name arguments in Python, and flags on the command line."""

import ast
import inspect
import pickle
import re
from pathlib import Path
from typing import get_args

import pytest
import typer

import nli_dist
from nli_dist.cli.main import app
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.synthetic import generate
from nli_dist.errors import InputError
from nli_dist.wording import argument, argument_path, naming_flags, worded
from tests.support.tiny import write_rows

PACKAGE = Path(nli_dist.__file__).parent
FLAGS = {
    name: {flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")} - {"--json"}
    for name, command in typer.main.get_command(app).commands.items()
    if name in nli_dist.__all__
}
"""The flags of each command that is also a Python function."""
ONLY_FOR_THE_COMMAND_LINE = ("cli/", "terminal/", "commands/submit/", "commands/serve/", "wording.py")
BUILDS_SHELL_COMMANDS = ("next_steps", "_reading_flags")


def bare_flags(source):
    """Return the flags in a module's texts, except in docstrings, in `argument(...)` and in whole shell commands."""
    known, found = set().union(*FLAGS.values()), []

    def visit(node):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return
        if isinstance(node, ast.FunctionDef) and node.name in BUILDS_SHELL_COMMANDS:
            return
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "argument":
            flag = ast.unparse(node.args[0]).replace("{role}", "id").lstrip("f").strip("'")
            return found.extend({flag} - known)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = re.sub(r"`nli-dist [^`]*`?", "", node.value)
            found.extend(flag for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]*", text) if flag in known)
        for child in ast.iter_child_nodes(node):
            visit(child)

    visit(ast.parse(source))
    return found


def test_no_message_of_the_package_names_only_a_flag():
    modules = {str(file.relative_to(PACKAGE)): file for file in PACKAGE.rglob("*.py") if file.name != "cli.py"}
    found = {
        name: flags
        for name, file in modules.items()
        if not name.startswith(ONLY_FOR_THE_COMMAND_LINE) and "--" in (source := file.read_text())
        if (flags := bare_flags(source))
    }
    assert found == {}
    sample = """fail(f"Raise --window to {n}, {argument('--long')}, {argument('--lnog')} or run `nli-dist curate --run R`.")"""
    assert bare_flags(sample) == ["--window", "--lnog"]


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_has_an_argument_in_the_function_of_its_command(name):
    parameters = inspect.signature(getattr(nli_dist, name)).parameters
    options = get_args(parameters["options"].annotation)[0].__annotations__ if "options" in parameters else {}
    for first, *keys in map(argument_path, FLAGS[name]):
        assert first in {*parameters, *options}
        assert not keys or ".".join(keys) in ReadOptions.key_types()


@pytest.mark.parametrize(
    ("flag", "value", "python", "command_line"),
    [
        ("--min-confidence", None, "`min_confidence`", "--min-confidence"),
        ("--long", "cut", '`long="cut"`', "--long cut"),
        ("--slice", ["NAME"], '`slices=["NAME"]`', "--slice NAME"),
        ("--no-header", False, '`reading={"header": False}`', "--no-header"),
        ("--id-column", "ref", '`reading={"columns": {"id": "ref"}}`', "--id-column ref"),
        ("--labels", {"a b": "é", "1": "x"}, '`reading={"labels": {"a b": "é", "1": "x"}}`', "--labels 'a b=é,1=x'"),
    ],
)
def test_an_option_is_worded_for_its_reader(flag, value, python, command_line):
    with naming_flags():
        assert argument(flag, value) == command_line
    assert argument(flag, value) == python


def test_an_error_from_another_process_is_worded_for_this_one_and_keeps_the_users_text():
    quoted = "--window `window` {0} {x}"
    error = InputError(worded("{!r} at https://me:secret@host: raise {}.", quoted, argument("--window")))
    sent = pickle.dumps(error)
    with naming_flags():
        assert str(pickle.loads(sent)) == f"'{quoted}' at https://host: raise --window."
    assert str(pickle.loads(sent)) == str(error) == f"'{quoted}' at https://host: raise `window`."
    assert b"secret" not in sent


def test_a_cached_warning_is_worded_for_each_reader_and_the_advice_works(cli, tmp_path, caplog):
    rows = [row | {"id": "--id-column", "ref": number} for number, row in enumerate(generate(12, 0))]
    file = write_rows(tmp_path / "a.jsonl", rows)
    nli_dist.audit(file)
    assert "such as '--id-column'" in caplog.text and caplog.text.count("--id-column") == 1
    advised = ast.literal_eval(re.search(r"`reading=(.*)`", caplog.text)[1].replace("NAME", "ref"))
    caplog.clear()
    nli_dist.audit(file, reading=advised)
    assert not caplog.records
    code, _, err = cli("audit", file)
    assert code == 0 and "(--id-column NAME)" in err and "reading=" not in err

    assert "as with --hard." in cli("audit", file, "--keep", "ref")[2]
    with pytest.raises(InputError, match=r"^`keep` adds .* `hard=True`"):
        nli_dist.audit(file, keep=["ref"])
