"""Small encoders with random weights, and small corpora."""

import json
import re

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from nli_dist.data.synthetic import generate

SPECIALS = {
    "cls_token": "[CLS]",
    "pad_token": "[PAD]",
    "sep_token": "[SEP]",
    "unk_token": "[UNK]",
    "mask_token": "[MASK]",
}
SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 40}
ARCHITECTURES = {
    "bert": SIZES,
    "roberta": SIZES | {"type_vocab_size": 1},
    "electra": SIZES | {"embedding_size": 10},
    "albert": SIZES | {"embedding_size": 10},
    "distilbert": {"dim": 24, "n_layers": 2, "n_heads": 3, "hidden_dim": 40},
}
_RELATIVE = SIZES | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 24}
_V3 = {"position_buckets": 8, "share_att_key": True, "norm_rel_ebd": "layer_norm", "position_biased_input": False}
_MODERN = {"num_hidden_layers": 3, "global_attn_every_n_layers": 3, "local_attention": 8, "classifier_pooling": "mean"}
_SHARED_HEADS = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2}
_WINDOW = {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1}
DECODERS = {
    "llama": _SHARED_HEADS,
    "mistral": _SHARED_HEADS | {"sliding_window": 5},
    "qwen2": _SHARED_HEADS | _WINDOW,
    "qwen3": _SHARED_HEADS | _WINDOW | {"head_dim": 10},
    "gpt2": {"n_embd": 24, "n_layer": 2, "n_head": 3, "scale_attn_by_inverse_layer_idx": True},
}
ARCHITECTURES |= DECODERS | {  # a name is a model type, and after a space what sets it apart
    "modernbert": SIZES | _MODERN | {"cls_token_id": 0, "sep_token_id": 2, "bos_token_id": 0, "eos_token_id": 2},
    "deberta-v2": _RELATIVE | _V3,
    "deberta-v2 unshared": _RELATIVE | {"max_relative_positions": 9, "embedding_size": 10, "type_vocab_size": 2},
    "deberta-v2 convolved": _RELATIVE | {"conv_kernel_size": 3},
}
PADDED = ("albert", "deberta-v2 convolved")


def _byte_tokenizer(text):
    """As GPT-2's: no layout of a pair, and no special token but the end."""
    import transformers

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([text], trainer)
    model = json.loads(backend.to_str())["model"]
    return transformers.GPT2Tokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))


def _word_tokenizer(text, architecture):
    import transformers

    vocabulary = [*SPECIALS.values(), ".", *sorted(set(re.findall(r"\w+", text)))]
    backend = Tokenizer(models.WordPiece({word: i for i, word in enumerate(vocabulary)}, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    pair = "[CLS] $A [SEP] [SEP] $B [SEP]" if architecture == "roberta" else "[CLS] $A [SEP] $B:1 [SEP]:1"
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair=pair, special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    segments = architecture in ("bert", "electra", "albert", "deberta-v2 unshared")
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * segments
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **SPECIALS)


def save_encoder(folder, architecture="bert"):
    import transformers

    text = " ".join(f"{row['premise']} {row['hypothesis']}" for row in generate(500, 0))
    decodes = architecture in DECODERS
    tokenizer = _byte_tokenizer(text) if decodes else _word_tokenizer(text.lower(), architecture)
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        architecture.split()[0],
        vocab_size=len(tokenizer),
        **({"bos_token_id": 0, "eos_token_id": 0} if decodes else {"pad_token_id": 1}),
        max_position_embeddings=160,
        initializer_range=0.2,
        **ARCHITECTURES[architecture],
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def write_rows(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def texts(rows):
    return [row["premise"] for row in rows], [row["hypothesis"] for row in rows]


def least_settings(method):
    """The `method` section that trains the method and names no other model."""
    return {"name": method, **({"teacher": {}} if method == "distill" else {})}
