"""Pairs of plain English sentences in which someone does something to someone."""

import random

NOUNS = ("cook", "pilot", "horse", "nurse", "clown", "goat", "sailor", "dancer", "owl", "miner", "queen", "rider")
VERBS = {"chasing": "chases", "helping": "helps", "carrying": "carries", "pushing": "pushes", "teaching": "teaches"}


def captions(count, seed):
    rng, rows = random.Random(seed), []
    for number in range(count):
        (first, second), verb = rng.sample(NOUNS, 2), rng.choice(list(VERBS))
        said = {"entailment": f"{verb} the {second}", "neutral": "outside", "contradiction": "asleep"}
        label = list(said)[number % 3]
        premise = f"The {first} {VERBS[verb]} the {second} on street {number // 3}."
        rows.append({"premise": premise, "hypothesis": f"The {first} is {said[label]}.", "label": label})
    return rows
