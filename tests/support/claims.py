"""Sets in which claims repeat, as they do in fact checking."""

import random

from nli_dist.labels import NLI

_WORDS = [
    *("man", "woman", "boy", "girl", "teacher", "doctor", "farmer", "student", "chef", "tourist", "park", "kitchen"),
    *("beach", "library", "red", "blue", "green", "black", "sleeping", "running", "singing", "eating"),
]


def repeated_claims(claims=200, times=10, seed=0):
    """Each claim stands under `times` premises of its own, mostly with one label, which nothing in a new claim gives away.

    So a model can only score above chance on claims that it has seen. The words are in the tiny encoders' vocabulary.
    """
    rng, rows = random.Random(seed), []
    for _ in range(claims):
        claim, usual = " ".join(rng.sample(_WORDS, 5)), rng.choice(NLI)
        for _ in range(times):
            label = usual if rng.random() < 0.85 else rng.choice(NLI)
            rows.append({"premise": " ".join(rng.sample(_WORDS, 7)), "hypothesis": claim, "label": label})
    rng.shuffle(rows)
    return rows


def crossed_claims(rows=1900, claims=230, passages=470, seed=0):
    """Claims and passages both repeat, so that shared texts link nearly all the rows."""
    rng = random.Random(seed)
    return [
        {
            "premise": f"passage {rng.randrange(passages)}",
            "hypothesis": f"claim {rng.randrange(claims)}",
            "label": rng.choice(NLI),
        }
        for _ in range(rows)
    ]


def fixed_claims(documents=60, claims=17, seed=0):
    """Every document is checked against the same few claims."""
    rng = random.Random(seed)
    return [
        {"premise": f"contract {document}", "hypothesis": f"clause {claim}", "label": rng.choice(NLI)}
        for document in range(documents)
        for claim in range(claims)
    ]
