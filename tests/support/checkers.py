"""A classifier that answers by a known rule, and has the faults of a model that was trained only on related sentences."""

import re
import string

import numpy as np

import nli_dist
from nli_dist.evaluation.debias import Logits
from nli_dist.labels import NLI
from tests.support.tiny import SIZES

LONGEST = 128
FILLER = [f"Row {n} of the ledger lists {item}." for n in range(20) for item in ("nails", "rope", "timber")]
WORDS = """row of the ledger lists nails rope timber masks reduce spread do not bleach is a cure ferry sank bay in rest
helps and was storm crew swam ashore"""
ANSWERS = {"entailment": [0.96, 0.03, 0.01], "neutral": [0.02, 0.96, 0.02], "contradiction": [0.01, 0.01, 0.98]}


def by_words(premise, hypothesis):
    """A sentence with all of the claim's words entails it, unless it has "not". With no word shared, it contradicts."""
    claim = set(re.findall(r"\w+", hypothesis.lower()))
    for words in (set(re.findall(r"\w+", part)) for part in premise.lower().split(".")):
        if claim <= words:
            return ANSWERS["contradiction" if "not" in words - claim else "entailment"]
    return ANSWERS[
        "neutral" if (claim - {"the", "a", "is"}) & set(re.findall(r"\w+", premise.lower())) else "contradiction"
    ]


def save_speller(folder, labels=NLI, words=WORDS):
    """Save a classifier with random weights, whose tokenizer knows `words` and spells any other."""
    import transformers

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters, *(f"##{c}" for c in letters)]
    vocabulary = {token: at for at, token in enumerate(dict.fromkeys([*tokens, *re.findall(r"\w+", words.lower())]))}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = SIZES | {"vocab_size": len(vocabulary), "max_position_embeddings": LONGEST}
    config = transformers.BertConfig(id2label=dict(enumerate(labels)), **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


def ruled(folder, rule=by_words, window=12, **options):
    """Load a model, and let `rule` give its probabilities. Its `calls` lists the pairs of each pass of the network."""
    model, calls = nli_dist.load_model(folder, **options), []

    class Ruled(type(model)):
        def _network_logits(self, premises, hypotheses, rules):
            calls.append(list(zip(premises, hypotheses, strict=True)))
            lengths = self.count_tokens(premises) + self.count_tokens(hypotheses) + self.overhead
            return Logits(np.log([rule(*pair) for pair in calls[-1]]), cut=lengths > self.max_length)

    model.__class__, model.calls, model.default_window = Ruled, calls, window
    return model
