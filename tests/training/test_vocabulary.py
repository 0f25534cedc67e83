"""`train.vocabulary_size`, against the whole Transformers classifier."""

import string
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import nli_dist
from nli_dist.inference.initial_model import Origin
from nli_dist.labels import NLI
from nli_dist.run.settings import resolve_config
from tests.support.tiny import SIZES

RECIPE = Path(__file__).parents[2] / "jobs/checker.yaml"
WORDS = [
    ("▁man", -2.0),
    ("▁walrus", -9.0),
    ("▁park", -3.0),
    ("▁tusk", -8.0),
    ("▁wal", -4.0),
    ("rus", -5.5),
    ("▁is", -1.0),
]
PIECES = [*((token, 0.0) for token in ("[PAD]", "[CLS]", "[SEP]", "[UNK]")), *WORDS]
PIECES += [*((character, -12.0) for character in "▁.," + string.ascii_letters), ("[MASK]", 0.0)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unigram")
    transformers.DebertaV2Tokenizer(vocab=PIECES).save_pretrained(folder)
    sizes = SIZES | {
        "vocab_size": len(PIECES) + 5,
        "pooler_hidden_size": SIZES["hidden_size"],
        "initializer_range": 0.5,
    }
    torch.manual_seed(0)
    config = transformers.DebertaV2Config(id2label=dict(enumerate(NLI)), **sizes)
    transformers.DebertaV2ForSequenceClassification(config).save_pretrained(folder)
    return str(folder)


def test_the_rarest_pieces_go_and_the_others_keep_their_embeddings(whole):
    origin = Origin(whole, vocabulary_size=len(PIECES) - 2)
    architecture = origin.architecture()
    tokenizer, small = architecture.stock_tokenizer, origin.encoder(architecture, 32).model
    assert tokenizer.tokenize("man walrus tusk[MASK]") == ["▁man", "▁wal", "rus", "▁", *"tusk", "[MASK]"]
    rows = [at for at, (piece, _) in enumerate(PIECES) if piece not in ("▁walrus", "▁tusk")]
    assert tokenizer.convert_ids_to_tokens(range(len(rows))) == [PIECES[at][0] for at in rows]
    expected = transformers.AutoModel.from_pretrained(whole).get_input_embeddings().weight[rows]
    assert torch.equal(small.get_input_embeddings().weight, expected)


def test_a_size_or_a_tokenizer_that_cannot_be_had_is_refused(recipe, whole, tmp_path):
    changes = {"train.vocabulary_size": 10, "output_dir": str(tmp_path)}
    with pytest.raises(nli_dist.InputError, match="knows how rare its pieces are"):
        nli_dist.train(recipe, changes)
    with pytest.raises(nli_dist.InputError, match=f"at least {len(PIECES) - len(WORDS)}, to keep every character"):
        nli_dist.train(recipe, changes | {"encoder": whole})


def test_another_encoder_keeps_its_whole_vocabulary():
    assert resolve_config(RECIPE, []).train.vocabulary_size
    assert resolve_config(RECIPE, ["encoder=mine"]).train.vocabulary_size is None


@pytest.mark.slow
def test_a_saved_model_answers_as_its_initial_model_does_on_text_without_the_dropped_pieces(trained, whole):
    changes = f"train.vocabulary_size={len(PIECES) - 2}", "train.max_steps=0", "data.max_length=48", "data.long=cut"
    small, pairs = (
        nli_dist.load_model(trained(f"train.init_from={whole}", *changes)),
        (["man is", "tusk"], ["park"] * 2),
    )
    found, expected = small.logits(*pairs).plain, nli_dist.load_model(whole).logits(*pairs).plain
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
    assert np.abs(found[1] - expected[1]).max() > 1e-3
