"""Find the pairs that a model cannot read, because its tokenizer knows nothing in the premise or in the hypothesis.

A model answers even when every token is the unknown one, often with confidence, so such a pair must get no label.
"""

from collections.abc import Sequence

import numpy as np

from nli_dist.data.packing import truncate
from nli_dist.inference.tokenization import TokenizingModel

_LONGEST_WORD = 64


def find_unreadable(
    model: TokenizingModel, premises: Sequence[str], hypotheses: Sequence[str], *, whole: bool
) -> list[str | None]:
    """Return, for each pair, None or the reason why the model cannot read it.

    Only the tokens that are left after truncation count, unless `whole` says that the texts will be read in full.
    """
    reasons: list[str | None] = [None] * len(premises)
    readable = _starts_with_known_word(model, [*premises, *hypotheses]).reshape(2, len(premises)).all(0)
    rows = np.flatnonzero(~readable | (not whole and not model.keeps_start)).tolist()
    if not rows:
        return reasons
    texts = [premises[row] for row in rows], [hypotheses[row] for row in rows]
    first, second = map(model.token_ids, texts if whole else model.shortened(*texts))
    lengths = first.lengths, second.lengths
    kept = lengths if whole else truncate(*lengths, model.max_length - model.overhead)
    unread: list[list[str]] = [[] for _ in rows]
    for name, side, tokens, counts in zip(("premise", "hypothesis"), texts, (first, second), kept, strict=True):
        for index, (ids, count) in enumerate(zip(np.split(tokens.values, tokens.starts[1:]), counts, strict=True)):
            read = ids[:count] if model.keeps_start else ids[len(ids) - count :]
            if not _is_readable(model, side[index], read, cut=count < len(ids)):
                unread[index].append(name)
    for row, names in zip(rows, unread, strict=True):
        if names:
            reasons[row] = unreadable_reason(names)
    return reasons


def find_readable(model: TokenizingModel, texts: Sequence[str]) -> np.ndarray:
    """Return which texts the model can read, if it is given all of each."""
    readable = _starts_with_known_word(model, texts)
    if rows := np.flatnonzero(~readable).tolist():
        tokens = model.token_ids([texts[row] for row in rows])
        for row, ids in zip(rows, np.split(tokens.values, tokens.starts[1:]), strict=True):
            readable[row] = _is_readable(model, texts[row], ids, cut=False)
    return readable


def unreadable_reason(names: Sequence[str]) -> str:
    return (
        f"The model's tokenizer knows no word of the {' or the '.join(names)}, so the pair has no label. "
        "Use a model made for this language."
    )


def _starts_with_known_word(model: TokenizingModel, texts: Sequence[str]) -> np.ndarray:
    """Return which texts start with a known word. Nearly all do, so few texts need to be tokenized in full here."""
    firsts = list(map(_first_word, texts))
    words = [word for word in dict.fromkeys(firsts) if word]
    known = set()
    if words:
        tokens = model.token_ids(words)
        each = np.split(tokens.values, tokens.starts[1:])
        known = {word for word, ids in zip(words, each, strict=True) if _has_letter(_known_text(model, ids))}
    return np.array([word in known for word in firsts], bool)


def _first_word(text: str) -> str:
    """Return a text's first word, or "" if that word may go on beyond the part of the text that is looked at."""
    start = text[: _LONGEST_WORD + 1]
    word = next(iter(start.split(maxsplit=1)), "")
    return "" if len(text) > _LONGEST_WORD and start.endswith(word) else word


def _is_readable(model: TokenizingModel, text: str, ids: np.ndarray, *, cut: bool) -> bool:
    """Return whether the tokens that the model gets from a text carry any information.

    One known letter is enough. Digits count only if no word was lost, and punctuation only if nothing else was lost.
    """
    known = _known_text(model, ids)
    if _has_letter(known):
        return True
    has_unknown = model.unknown_id is not None and model.unknown_id in ids
    if _has_letter(text) and (has_unknown or not cut):
        return False
    return any(map(str.isalnum, known)) if has_unknown else bool(known.strip())


def _known_text(model: TokenizingModel, ids: np.ndarray) -> str:
    return model.architecture.stock_tokenizer.decode(ids[ids != model.unknown_id].tolist())


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))
