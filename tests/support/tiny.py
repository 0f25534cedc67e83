"""Small encoders with random weights, and small corpora."""

import json
import re

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from nli_dist.data.generated import generate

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


def save_encoder(folder, architecture="bert"):
    import transformers

    text = " ".join(f"{row['premise']} {row['hypothesis']}" for row in generate(500, 0)).lower()
    vocabulary = [*SPECIALS.values(), ".", *sorted(set(re.findall(r"\w+", text)))]
    backend = Tokenizer(models.WordPiece({word: i for i, word in enumerate(vocabulary)}, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    pair = "[CLS] $A [SEP] [SEP] $B [SEP]" if architecture == "roberta" else "[CLS] $A [SEP] $B:1 [SEP]:1"
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair=pair, special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (architecture not in ("roberta", "distilbert"))
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, **SPECIALS
    ).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=len(vocabulary),
        pad_token_id=1,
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
