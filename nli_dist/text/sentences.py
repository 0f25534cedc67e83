"""Split text of any script into sentences, in linear time.

The library `sentencex` finds the ends of sentences in prose. This module adds what it does not know, such as Markdown,
list numbers and citations. It hides them from the library in a copy of the same length, so every position is exact.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import regex
import sentencex

Span = tuple[int, int]
"""The start and the end of a piece of text, in characters."""

_VALUE = (
    r"(?<=(?:\b(?:is|are|was|were|be|equals|returns)|[=<>∈:：是为])[ *_`]{0,4}|\b[a-z])|.0"
    r"|(?<=\b(?:in|of|on|to|from|over|within|and|or|range|interval|list|array|vector)[ *_`]{1,4}).\d++[,;–-]"
    r"|(?<=^|\p{Sentence_Terminal}\s)\[[\d,;– -]{1,99}\] (?:is|are)\b"
)
"""Matches where numbers in brackets are part of what a sentence says, as in "The range is [1, 5]" and "x[1]"."""
CITATION = rf"(?:(?=[\[【])(?!{_VALUE})[\[【]\^?\d{{1,4}}(?:[,;:，–-] ?\d{{1,4}}){{0,20}}(?:†[^】\n]{{1,30}})?[\]】])"
MARKER = r"(?:#{1,6}|[-*+•]|\(?\d{1,3}(?:\.\d{1,3}){0,4}[.)]|\(?[a-z]\))[ \t]"
"""What opens a heading or an item of a list."""
has_text = regex.compile(r"[\p{L}\p{N}]").search
"""Finds a letter or a digit. Text without one holds nothing that could support a claim."""
tables = regex.compile(
    r"(?m)^(?=.*\|)(?P<header>.++)\n(?=.*\|)[ \t>|:]*+-[ \t\r|:-]*+$(?P<rows>(?:\n(?=.*\|)(?P<row>.++))*+)"
).finditer
"""Finds Markdown's tables, whose rows need not start with a pipe."""

_BLOCK = 2000
"""The library gets this many characters at a time, because its work on Chinese text grows as the square."""
_MARGIN = 100
"""An end this close to the end of a block is looked for again in the next block, where what follows it can be seen."""
_LONG_SENTENCE = 400

# A single line break ends no sentence, as the text may just be wrapped. These lines stand apart all the same.
_NEW_LINE = regex.compile(rf"(?m)^(?:[ \t>]*+(?:{MARKER}|\r?$|\[\d{{1,4}}\]:? ))")
_WHOLE_LINE = regex.compile(r"(?m)^[ \t]*+(?:(?:#{1,6}[ \t]|\||```|~~~).*+|\*\*[^*\n]++\*\*:?[ \t\r]*+$)")
_AFTER_END = regex.compile(rf"{CITATION}|(?<=\p{{Sentence_Terminal}})[*_`]++(?!\w)")
_NOT_AN_END = regex.compile(r"(?<=\b(?i:approx|ca|ch|est|excl|govt|incl|para|vol))\.(?= [\p{Ll}\d$€£])|\.(?=NET\b)")
_SURE_END = regex.compile(r"(?<=\b(?:no|etc|(?i:vitamin|hepatitis|type|plan|grade|war) [A-Z]))\.(?=\s++\p{Lu}\p{Ll})")
_END_IN_BRACKETS = regex.compile(r"(?<=\p{Ll}{4})([.!?])\)(?= \p{Lu})")
_QUOTES = regex.compile(r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"']""")
_QUOTATION = regex.compile(r"""\s*+[\p{Ps}\p{Pi}"].*[\p{Pe}\p{Pf}"]\s*+""", regex.DOTALL)
_THAI_SPACE = regex.compile(r"(?<=\p{Thai}) (?=\p{Thai})")
_LIST_NUMBER = regex.compile(r"(?:^[\s>#*]*+|: )\d{1,2}(?:\.\d{1,2}){0,4}\.$")


def sentences(text: str) -> list[Span]:
    """Return the spans of the text's sentences. Together they cover all of the text except white space.

    Marks that stand alone, such as a rule or a row of dots, belong to the sentence before them.
    """
    cuts = {0, len(text), *(found.start() for found in _NEW_LINE.finditer(text))}
    cuts.update(at for found in _WHOLE_LINE.finditer(text) for at in found.span())
    cuts.update(at for table in tables(text) for line in table.spans("header") + table.spans("row") for at in line)
    plain = _AFTER_END.sub(lambda found: " " * len(found[0]), text)
    plain = _END_IN_BRACKETS.sub(r")\1", _SURE_END.sub("!", _NOT_AN_END.sub(",", plain)))
    starts, is_first, continues = [0], True, False
    for first, last in pairwise(sorted(cuts)):
        for start, end in pairwise([first, *_starts(plain, first, last), last]):
            if not has_text(plain, start, end):
                continue
            if not (is_first or continues):
                starts.append(start)
            number = _LIST_NUMBER.search(plain[start:end].rstrip())
            is_first, continues = False, number is not None and (end < last or number.start() == 0)
    return trimmed(text, [*starts, len(text)])


def trimmed(text: str, cuts: Iterable[int]) -> list[Span]:
    """Return the spans between the cuts, without the white space at their ends, and without those that are empty."""
    pieces = ((start, text[start:end]) for start, end in pairwise(cuts))
    return [
        (start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip()))
        for start, piece in pieces
        if piece.strip()
    ]


def _starts(plain: str, first: int, last: int) -> Iterator[int]:
    """Yield where each sentence of a paragraph starts, except the first.

    The library ends no sentence within quotes or brackets. So a sentence is split again without them if it is all one
    quotation, or is very long. Thai has no full stops, and is then split at its spaces.
    """
    for start, end in pairwise([first, *_library_starts(plain, first, last), last]):
        if start > first:
            yield start
        if end - start > _LONG_SENTENCE or _QUOTATION.fullmatch(plain, start, end):
            again = _THAI_SPACE.sub("。", _QUOTES.sub(_without_quote, plain[start:end]))
            yield from (start + at for at in _library_starts(again, 0, len(again)))


def _without_quote(found: regex.Match[str]) -> str:
    """Return a character that takes the place of a quote or a bracket, and that stays with the same sentence."""
    return "~" if found.string[found.end() : found.end() + 1].strip() else " "


def _library_starts(plain: str, first: int, last: int) -> Iterator[int]:
    """Yield the starts that the library finds, moved past any blanks, which may stand for the last sentence's citations."""
    at = done = seen = first
    while at < last:
        stop = min(at + _BLOCK, last)
        sure = stop if stop == last else stop - _MARGIN
        for sentence in sentencex.get_sentence_boundaries("en", plain[at:stop])[1:]:
            if done < (start := at + sentence["start_index"]) and seen <= start < sure:
                done = start + len(sentence["text"]) - len(sentence["text"].lstrip(" \t"))
                yield done
        at, seen = last if stop == last else max(done, stop - _BLOCK // 2), sure
