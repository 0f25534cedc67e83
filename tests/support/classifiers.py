"""Small Hugging Face classifiers with random weights, one for each common family."""

import re

import safetensors.torch
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from nli_dist.data.synthetic import generate
from nli_dist.labels import NLI
from tests.support.tiny import ARCHITECTURES, SIZES, SPECIALS

_BERT, _ROBERTA = "[CLS] $A [SEP] $B:1 [SEP]:1", "[CLS] $A [SEP] [SEP] $B [SEP]"
_RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 24}
_DECODER = SIZES | {"num_key_value_heads": 3, "eos_token_id": 2, "bos_token_id": 0}
_BART = {"d_model": 24, "eos_token_id": 2, "bos_token_id": 0, "decoder_start_token_id": 2, "init_std": 0.2} | {
    f"{half}_{key}": value
    for half in ("encoder", "decoder")
    for key, value in {"layers": 1, "attention_heads": 3, "ffn_dim": 40}.items()
}
_T5 = {"d_model": 24, "d_kv": 8, "d_ff": 40, "num_layers": 1, "num_heads": 3}
FAMILIES = {  # each one's config, and its layout of a pair
    "bert": (SIZES, _BERT),
    "roberta": (ARCHITECTURES["roberta"], _ROBERTA),
    "xlm-roberta": (ARCHITECTURES["roberta"], _ROBERTA),
    "camembert": (ARCHITECTURES["roberta"], _ROBERTA),
    "electra": (ARCHITECTURES["electra"], _BERT),
    "albert": (ARCHITECTURES["albert"], None),
    "distilbert": (ARCHITECTURES["distilbert"], _BERT),
    "deberta": (SIZES | _RELATIVE, _BERT),
    "deberta-v2": (SIZES | _RELATIVE | {"conv_kernel_size": 3}, _BERT),
    "modernbert": (SIZES | {"cls_token_id": 0, "sep_token_id": 2, "bos_token_id": 0, "eos_token_id": 2}, _BERT),
    "mpnet": (SIZES, _ROBERTA),
    "fnet": ({"hidden_size": 24, "num_hidden_layers": 2, "intermediate_size": 40}, _BERT),
    "xlnet": ({"d_model": 24, "n_layer": 2, "n_head": 3, "d_inner": 40, "d_head": 8}, None),
    "bart": (_BART, _ROBERTA),
    "t5": (_T5 | {"eos_token_id": 2, "decoder_start_token_id": 1}, "$A [SEP] $B [SEP]"),
    "gpt2": ({"n_embd": 24, "n_layer": 2, "n_head": 3, "eos_token_id": 2, "bos_token_id": 2}, "$A $B"),
    "llama": (_DECODER, "[CLS] $A [CLS] $B"),
    "mistral": (_DECODER | {"sliding_window": 5}, "[CLS] $A [CLS] $B"),
    "qwen2": (_DECODER, None),
    "qwen3": (_DECODER | {"head_dim": 10}, "$A $B"),
}
POSITIONS = 48


def _tokenizer(family, padding_side):
    import transformers

    text = " ".join(f"{row['premise']} {row['hypothesis']}" for row in generate(500, 0)).lower()
    words = sorted(set(re.findall(r"\w+", text)))
    if family in ("albert", "xlnet"):
        first = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"] if family == "albert" else ["<unk>", "<sep>", "<cls>"]
        pieces = [(piece, -1.0) for piece in (*first, "▁", ".", *(f"▁{word}" for word in words))]
        return {"albert": transformers.AlbertTokenizer, "xlnet": transformers.XLNetTokenizer}[family](vocab=pieces)
    if family == "qwen2":
        letters = {letter: number for number, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
        return transformers.Qwen2Tokenizer(vocab=letters, merges=[], padding_side=padding_side)
    vocabulary = {word: number for number, word in enumerate([*SPECIALS.values(), ".", *words])}
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair=FAMILIES[family][1], special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (family in ("bert", "electra", "fnet"))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=inputs, padding_side=padding_side, **SPECIALS
    )


def save_classifier(folder, family="bert", labels=NLI, pads=True, padding_side="right", **settings):
    import transformers

    tokenizer = _tokenizer(family, padding_side)
    if not pads:
        tokenizer.pad_token = None
    tokenizer.save_pretrained(folder)
    settings = {"vocab_size": len(tokenizer)} | FAMILIES[family][0] | settings
    if family not in ("xlnet", "t5"):
        settings["max_position_embeddings"] = POSITIONS
    config = transformers.AutoConfig.for_model(
        family,
        pad_token_id=tokenizer.pad_token_id,
        initializer_range=0.2,
        id2label=dict(enumerate(labels)),
        **settings,
    )
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return folder


def change_weights(folder, change):
    """Replace a folder's weights with what `change` makes of their dict."""
    file = folder / "model.safetensors"
    safetensors.torch.save_file(change(safetensors.torch.load(file.read_bytes())), file)
