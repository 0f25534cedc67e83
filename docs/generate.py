"""Rewrite the tables of `configuration.md` from the docstrings under the settings' fields.

Run `python docs/generate.py` after you add or change a setting. It replaces what stands between
`<!-- generated: NAME -->` and `<!-- end -->`, and leaves the rest of the page alone.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from nli_dist.config import k8s, named_sets, read_options, schema, search, sections, study
from nli_dist.config.base import Settings
from nli_dist.methods import METHODS

PAGE = Path(__file__).with_name("configuration.md")
BLOCK = re.compile(r"<!-- generated: (.+?) -->\n.*?<!-- end -->", re.DOTALL)


def field_docstrings(settings: type[Settings]) -> dict[str, str]:
    """Return each field's docstring as one line, including those of inherited fields.

    Python discards the text under an attribute, so it is read from the source.
    """
    docstrings = {}
    for base in reversed(settings.__mro__):
        if issubclass(base, Settings):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for statement, following in pairwise(definition.body):
                match statement, following:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        docstrings[name] = " ".join(text.split())
    return docstrings


def as_yaml(value: Any) -> str:
    """Return a default value as a user would write it in a recipe."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(as_yaml, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).replace("e-0", "e-")
    return "null" if value is None else str(value)


def default_cell(field: FieldInfo) -> str:
    if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
        return ""  # A section's defaults are in its own table.
    return "required" if field.is_required() else f"`{as_yaml(field.get_default(call_default_factory=True))}`"


def table(settings: type[Settings], prefix: str = "", skip: Collection[str] = ()) -> str:
    """Return a Markdown table of the fields that are not in `skip`, or an empty text if there are none."""
    docstrings, rows = field_docstrings(settings), []
    for name, field in settings.model_fields.items():
        if name in skip:
            continue
        if name not in docstrings:
            raise ValueError(f"{settings.__name__}.{name} has no docstring. Write one on the line under the field.")
        meaning = docstrings[name].replace("|", r"\|")
        rows.append(f"| `{prefix}{field.alias or name}` | {default_cell(field)} | {meaning} |")
    return "\n".join(["| key | default | meaning |", "|---|---|---|", *rows]) if rows else ""


def method_tables() -> str:
    """Return a section for each built-in method, with the first line of its module's docstring and its options."""
    parts = []
    for name, method in METHODS.items():
        summary = inspect.getdoc(inspect.getmodule(method)).splitlines()[0]
        parts += [f"### `{name}`", summary, table(method.schema, "method.", skip=["name"])]
    return "\n\n".join(parts)


def blocks() -> dict[str, str]:
    """Return the content of each generated block, by the name in its marker."""
    reading = read_options.ReadOptions.model_fields
    return {
        "top level": table(sections.WholeRecipe),
        "data": table(schema.DataSection, "data.", skip=reading),
        "reading": table(read_options.ReadOptions, "data."),
        "columns": table(read_options.Columns, "data.columns."),
        "one set": table(named_sets.TrainingSet, skip=reading),
        "augment": table(schema.AugmentSection, "data.augment."),
        "train": table(schema.TrainSection, "train."),
        "method": table(schema.MethodSection, "method."),
        "methods": method_tables(),
        "debias": table(schema.DebiasSection, "debias."),
        "lora": table(schema.LoraSection, "lora."),
        "scale": table(schema.ScaleSection, "scale."),
        "mlflow": table(schema.MlflowSection, "mlflow."),
        "tune": table(search.TuneSection, "tune."),
        "dimension": table(search.Dimension),
        "study": table(study.StudySection, "study."),
        "k8s": table(k8s.K8sSection, "k8s."),
        "pods": table(k8s.Pods),
        "volume": table(k8s.Volume),
    }


def regenerate(page: str) -> str:
    """Return the page with every generated block brought up to date."""
    contents = blocks()
    if missing := contents.keys() - set(BLOCK.findall(page)):
        raise ValueError(f"{PAGE.name} has no marker for: {', '.join(sorted(missing))}.")
    return BLOCK.sub(lambda block: f"<!-- generated: {block[1]} -->\n\n{contents[block[1]]}\n\n<!-- end -->", page)


if __name__ == "__main__":
    PAGE.write_text(regenerate(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
