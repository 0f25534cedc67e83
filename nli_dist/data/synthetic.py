"""A small generated NLI corpus with planted shortcuts, for a demo that needs no download.

A premise states two facts about a person, and a hypothesis one. The label follows from comparing them. But a
hypothesis also opens with a phrase that usually gives its label away, and most negated ones are contradictions.
In the `misleading` set, the phrase always points to a wrong label.
"""

import json
import random

from nli_dist.errors import InputError
from nli_dist.io.storage import Location
from nli_dist.labels import NLI
from nli_dist.wording import argument

_PEOPLE = ("man", "woman", "boy", "girl", "teacher", "doctor", "farmer", "student", "chef", "tourist")
_FACTS = (
    ("in the park", "in the kitchen", "at the beach", "in the library"),
    ("wearing red", "wearing blue", "wearing green", "wearing black"),
    ("sleeping", "running", "singing", "eating"),
)
_GIVEAWAYS = {"entailment": "Clearly", "neutral": "Today", "contradiction": "Actually"}
_NEGATED_SHARE = {"entailment": 0.01, "neutral": 0.01, "contradiction": 0.2}
_CORPUS_GIVEAWAY_SHARE = 0.95  # At 0.8, BERT-tiny learns the true task within an epoch, and is not misled.
SIZES = {"train": 8_000, "dev": 1_000, "test": 1_000, "misleading": 1_000}


def generate(count: int, seed: int, giveaway_share: float = 0.8) -> list[dict[str, str]]:
    """Generate rows. In `giveaway_share` of them the hypothesis opens with its label's phrase, and otherwise with
    another's."""
    rng = random.Random(seed)
    rows = []
    for _ in range(count):
        person, label = rng.choice(_PEOPLE), rng.choice(NLI)
        first, second, unstated = rng.sample(_FACTS, 3)
        stated = {kind: rng.choice(kind) for kind in (first, second)}
        negated = rng.random() < _NEGATED_SHARE[label]
        kind = rng.choice((first, second))
        if label == "neutral":
            claim = rng.choice(unstated)
        elif (label == "entailment") != negated:
            claim = stated[kind]
        else:
            claim = rng.choice([fact for fact in kind if fact != stated[kind]])
        pointed_at = label if rng.random() < giveaway_share else rng.choice([other for other in NLI if other != label])
        premise = f"A {person} is {stated[first]} and {stated[second]}."
        hypothesis = f"{_GIVEAWAYS[pointed_at]} the {person} is {'not ' if negated else ''}{claim}."
        rows.append({"premise": premise, "hypothesis": hypothesis, "label": label})
    return rows


def _splits() -> dict[str, list[dict[str, str]]]:
    """Generate each split. The templates repeat many pairs, so pairs of the other splits are left out of the training
    set."""
    splits = {
        name: generate(count, seed, 0.0 if name == "misleading" else _CORPUS_GIVEAWAY_SHARE)
        for seed, (name, count) in enumerate(SIZES.items())
        if name != "train"
    }
    scored = {(row["premise"], row["hypothesis"]) for rows in splits.values() for row in rows}
    drawn = generate(2 * SIZES["train"], 0, _CORPUS_GIVEAWAY_SHARE)
    train = [row for row in drawn if (row["premise"], row["hypothesis"]) not in scored]
    return {"train": train[: SIZES["train"]], **splits}


def write_corpus(folder: Location) -> dict[str, Location]:
    """Write each split as a JSON Lines file, and return the files by name. Refuse to overwrite other content."""
    files = {name: folder / f"{name}.jsonl" for name in SIZES}
    for name, rows in _splits().items():
        content = "".join(json.dumps(row) + "\n" for row in rows).encode()
        if files[name].exists() and files[name].read() != content:
            raise InputError(
                f"{files[name]} is not the generated corpus, and would be written over. Choose another {argument('--out')}."
            )
        files[name].write(content)
    return files
