"""Find the pairs that a model cannot read, because its tokenizer knows nothing in the premise or in the hypothesis.

A model answers even when every token is the unknown one, often with confidence, so such a pair must get no label.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nli_dist.data.packing import truncate

if TYPE_CHECKING:
    from nli_dist.inference.classifier import Classifier

_LONGEST_WORD = 64


def find_unreadable(
    model: "Classifier", premises: Sequence[str], hypotheses: Sequence[str], *, whole: bool
) -> list[str | None]:
    """For each pair, None or the reason why the model cannot read it.

    Only the tokens that fit in the model are judged, unless the `whole` of each text is going to be read.
    """
    reasons: list[str | None] = [None] * len(premises)
    sure = _starts_with_known_word(model, premises) & _starts_with_known_word(model, hypotheses)
    rows = np.flatnonzero(~sure | (not whole and not model.keeps_start)).tolist()
    if not rows:
        return reasons
    texts = [premises[row] for row in rows], [hypotheses[row] for row in rows]
    first, second = map(model.token_ids, texts if whole else model.shortened(*texts))
    lengths = first.lengths, second.lengths
    kept = lengths if whole else truncate(*lengths, model.max_length - model.overhead)
    unread: list[list[str]] = [[] for _ in rows]
    for name, side, tokens, counts in zip(("premise", "hypothesis"), texts, (first, second), kept, strict=True):
        for at, (ids, count) in enumerate(zip(np.split(tokens.values, tokens.starts[1:]), counts, strict=True)):
            read = ids[:count] if model.keeps_start else ids[len(ids) - count :]
            if not _is_readable(model, side[at], read, cut=count < len(ids)):
                unread[at].append(name)
    for row, names in zip(rows, unread, strict=True):
        if names:
            reasons[row] = (
                f"The model's tokenizer knows no word of the {' or the '.join(names)}, so the pair has no label. "
                "Use a model made for this language."
            )
    return reasons


def _starts_with_known_word(model: "Classifier", texts: Sequence[str]) -> np.ndarray:
    """A quick test that nearly every text passes, so that few are tokenised a second time."""
    firsts = [next(iter(text[: _LONGEST_WORD + 1].split(maxsplit=1)), "") for text in texts]
    # A word that reaches the end of the slice may go on, and then have other tokens.
    firsts = [
        word if len(text) <= _LONGEST_WORD or not text[: _LONGEST_WORD + 1].endswith(word) else ""
        for word, text in zip(firsts, texts, strict=True)
    ]
    words = [word for word in dict.fromkeys(firsts) if word]
    known = set()
    if words:
        tokens = model.token_ids(words)
        each = np.split(tokens.values, tokens.starts[1:])
        known = {word for word, ids in zip(words, each, strict=True) if _has_letter(_known_text(model, ids))}
    return np.array([word in known for word in firsts], bool)


def _is_readable(model: "Classifier", text: str, ids: np.ndarray, *, cut: bool) -> bool:
    """Whether the tokens that the model gets of a text tell it anything.

    One known letter is enough. Punctuation counts only if nothing else was lost, and digits only if no word was lost.
    """
    known = _known_text(model, ids)
    if _has_letter(known):
        return True
    has_unknown = model.unknown_id is not None and model.unknown_id in ids
    if _has_letter(text) and (has_unknown or not cut):
        return False
    return any(map(str.isalnum, known)) if has_unknown else bool(known.strip())


def _known_text(model: "Classifier", ids: np.ndarray) -> str:
    return model.architecture.stock_tokenizer.decode(ids[ids != model.unknown_id].tolist())


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))
