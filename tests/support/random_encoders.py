"""A BERT with random weights, and random pairs of token ids for it."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, processors

from nli_dist.data.tokens import Pairs, PairTokenizer, Ragged
from nli_dist.models.batch import to_device
from nli_dist.models.encoder import PackedEncoder

CLS, SEP, MASK = 1, 2, 3


def random_model(**settings):
    torch.manual_seed(0)
    return transformers.BertForSequenceClassification(transformers.BertConfig(num_labels=3, **settings))


def random_pairs(rows, seed, vocabulary=30_000):
    """With about SNLI's lengths: 15 tokens in a premise and 9 in a hypothesis, on average."""
    rng = np.random.default_rng(seed)
    lengths = (np.clip(rng.lognormal(mean, 0.4, rows).round(), 1, 60).astype(np.int64) for mean in (2.6, 2.1))
    return Pairs(*(Ragged(rng.integers(MASK + 1, vocabulary, each.sum(), np.int32), each) for each in lengths))


def wrap(model):
    backend = Tokenizer(models.WordLevel({"[UNK]": 0}, unk_token="[UNK]"))
    backend.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    return PackedEncoder(model, PairTokenizer(backend.to_str(), MASK), 128)


def stock_inputs(pairs, device):
    """Padded to the batch's longest pair, as `Trainer` pads by default."""
    texts = (np.split(text.values, text.starts[1:]) for text in (pairs.premise, pairs.hypothesis))
    ids = np.zeros((len(pairs), (pairs.premise.lengths + pairs.hypothesis.lengths).max() + 3), np.int64)
    types = np.zeros_like(ids)
    for row, (premise, hypothesis) in enumerate(zip(*texts, strict=True)):
        end = len(premise) + len(hypothesis) + 3
        ids[row, :end], types[row, len(premise) + 2 : end] = [CLS, *premise, SEP, *hypothesis, SEP], 1
    arrays = {"input_ids": ids, "token_type_ids": types, "attention_mask": (ids > 0).astype(np.int64)}
    return {name: to_device(array, device) for name, array in arrays.items()}
