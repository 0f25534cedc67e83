"""Long texts are shortened before they are tokenised, and that changes no token that a model reads."""

import random

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from nli_dist.data.packing import truncate
from nli_dist.data.tokens import PairTokenizer
from nli_dist.io.sizes import runs

PIECES = [
    "man ",
    "running ",
    "a",
    " ",
    "  ",
    "é",
    "e\u0301 ",
    "跑",
    "步",
    "[SEP]",
    "don't ",
    "\n",
    "12",
    ". ",
    "🙂",
    "ﬁ ",
]


def text(rng, pieces):
    return "".join(rng.choices(rng.sample(PIECES, rng.choice([2, 5, len(PIECES)])), k=pieces))


def trained(kind):
    model, trainer, splitter = {
        "wordpiece": (models.WordPiece(), trainers.WordPieceTrainer, pre_tokenizers.BertPreTokenizer()),
        "bytes": (models.BPE(), trainers.BpeTrainer, pre_tokenizers.ByteLevel(add_prefix_space=False)),
        "metaspace": (models.BPE(), trainers.BpeTrainer, pre_tokenizers.Metaspace()),
        "unsplit": (models.BPE(), trainers.BpeTrainer, pre_tokenizers.Metaspace(split=False)),
    }[kind]
    backend, rng = Tokenizer(model), random.Random(0)
    backend.pre_tokenizer = splitter
    backend.normalizer = normalizers.BertNormalizer() if kind == "wordpiece" else normalizers.NFKC()
    options = trainer(vocab_size=90, special_tokens=["[UNK]", "[SEP]"], show_progress=False)
    backend.train_from_iterator([text(rng, 30) for _ in range(50)], options)
    return PairTokenizer(backend.to_str())


def read_by_the_model(tokenizer, premises, hypotheses, room):
    sides = tokenizer.encode(premises), tokenizer.encode(hypotheses)
    kept = truncate(sides[0].lengths, sides[1].lengths, room)
    tokens = [
        [side.values[start : start + n].tolist() for start, n in zip(side.starts, lengths, strict=True)]
        for side, lengths in zip(sides, kept, strict=True)
    ]
    return tokens, (sides[0].lengths + sides[1].lengths > room).tolist()


@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "metaspace", "unsplit"])
def test_shortened_pairs_are_truncated_to_the_same_tokens(kind):
    tokenizer, rng = trained(kind), random.Random(1)
    premises, hypotheses = ([text(rng, rng.choice([2, 40, 600, 700])) for _ in range(40)] for _ in "ph")
    premises[0] = hypotheses[0] = "a man " * 400
    short = tokenizer.shortened(premises, hypotheses, 11)
    assert read_by_the_model(tokenizer, *short, 11) == read_by_the_model(tokenizer, premises, hypotheses, 11)
    assert kind == "unsplit" or len(short[0][0]) < 100


def test_texts_are_encoded_a_bounded_number_of_characters_at_a_time(monkeypatch):
    assert list(runs([3, 3, 9, 1, 5, 1], 6)) == [slice(0, 2), slice(2, 3), slice(3, 5), slice(5, 6)]
    tokenizer, texts = trained("bytes"), ["a man", "running " * 9, "a", "a"]
    whole = tokenizer.encode(texts)
    monkeypatch.setattr("nli_dist.data.tokens.CHARACTERS_AT_ONCE", 6)
    parts = tokenizer.encode(texts)
    assert np.array_equal(parts.values, whole.values) and np.array_equal(parts.lengths, whole.lengths)
    assert len(tokenizer.encode([]).lengths) == 0
