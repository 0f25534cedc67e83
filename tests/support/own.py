"""A team's own data and methods."""

import csv
import re
import subprocess
from pathlib import Path

from nli_dist.data.synthetic import generate
from tests.support.tiny import write_rows

GUIDE = Path(__file__).parents[2] / "docs/development.md"
VERDICTS = {"entailment": "SUPPORTS", "contradiction": "REFUTES", "neutral": "NOT ENOUGH INFO"}


def example(name):
    """The Python example of the guide that begins with this file's name."""
    return re.search(rf"```python\n(# {re.escape(name)}.*?)```", GUIDE.read_text(), re.DOTALL)[1]


def claims(folder, count=20, seed=7):
    """A CSV with names of its own, sorted by label, as a recipe names it. Claim `00n` has the weight `n % 3 / 2`."""
    rows = sorted(generate(count, seed), key=lambda row: row["label"])
    with (folder / "claims.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["claim_id", "source", "statement", "verdict", "trust", "desk"])
        for number, row in enumerate(rows):
            cells = row["premise"], row["hypothesis"], VERDICTS[row["label"]], number % 3 / 2, "ab"[number % 2]
            writer.writerow([f"{number:03d}", *cells])
    return {
        "path": str(folder / "claims.csv"),
        "columns": {"premise": "source", "hypothesis": "statement", "label": "verdict", "id": "claim_id"}
        | {"weight": "trust"},
        "labels": {verdict: label for label, verdict in VERDICTS.items()},
    }


def two_way(folder, count, seed):
    rows = generate(count, seed)
    merged = [row | {"label": row["label"] if row["label"] == "entailment" else "not_entailment"} for row in rows]
    return write_rows(folder / "two-way.jsonl", merged)


def readme_block(heading, page="README.md"):
    """The first shell block under a heading of the README, or of another page."""
    text = (Path(__file__).parents[2] / page).read_text()
    return text.split(f"## {heading}\n")[1].split("```")[1].removeprefix("sh\n")


def readme_commands(heading):
    """The arguments of that block's nli-dist commands, as a shell gives them."""
    block = re.sub(r"(?m)^nli-dist ", "show ", readme_block(heading))
    quiet = 'show() { echo "$@"; }; mlflow() { :; }; curl() { :; }\n'
    return [line.split() for line in subprocess.check_output(["sh", "-c", quiet + block], text=True).splitlines()]
