"""Split an answer, which may be written in Markdown, into the claims that are checked one by one."""

from itertools import pairwise
from typing import NamedTuple

import regex

from nli_dist.text.relevance import stems
from nli_dist.text.sentences import CITATION, MARKER, Span, has_text, sentences
from nli_dist.text.words import length, words

_OPENING = regex.compile(rf"[\s>]*+(?:[-*_=]{{3,}}+\s++)?(?:{MARKER}[ \t]*+(?:\[[ xX]\] )?){{0,3}}")
_LAST_LINE_OF_MARKS = regex.compile(r"(?r)\n[^\p{L}\p{N}]*$")
_NOT_READ = regex.compile(
    rf"^(?:```|~~~)\w*+|[ \t]?{CITATION}"
    r"|(?<![\w*])[*_]{1,3}(?=[^\s*_])|(?<=[^\s*_])[*_]{1,3}(?![\w*])|`|^\||\|$"
)
_LINK = regex.compile(r"\[([^\[\]\n]{1,300})\]\((?:https?://|www\.|[/#])[^()\s]*+\)")
_ADDRESS = regex.compile(r"[:\s<]*+https?://\S++")
_TITLE = regex.compile(r"(?s)[\s>]*+#.*|.*[:：][*_]*+|\*\*[^*]++\*\*")
_TABLE_RULE = regex.compile(r"\n[ \t]*+\|?[ \t]*+:?-{3,}+:?[ \t]*+\|")
_ENDS_SENTENCE = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*+$")
_FRAMING = frozenset(
    stems(
        """above according answer article based below brief context details document findings follow given information key
        list main overview passage points provided question sources steps summary sure text"""
    )
)
"""Words with which a title speaks of the answer itself, as in "Here is a summary of the passages:"."""
_STATING = frozenset({"is", "are", "was", "were", "has", "have", "can", "will", "does", "do", "not", "never", "should"})
_TITLE_STEMS = 2
_FRAGMENT_WORDS = 3


class Claim(NamedTuple):
    span: Span
    """Where the claim is in the answer, without the marker of its heading or list item."""
    statement: str
    """The text that the model reads. It has no Markdown and no citations."""


def claims(answer: str) -> list[Claim]:
    """Return a claim for each sentence of an answer, except the titles that state nothing.

    A list item of a few words means little alone, so it is read after its title, as in "Symptoms include: fever". If an
    answer has only titles, they are its claims.
    """
    found: list[Claim] = []
    titles: list[Claim] = []
    title = ""
    for first, last in sentences(answer):
        sentence = answer[first:last]
        opening, marks = _OPENING.match(sentence), _LAST_LINE_OF_MARKS.search(sentence)
        start, end = opening.end() if opening else 0, len(sentence[: marks.start()].rstrip() if marks else sentence)
        statement = " ".join(_NOT_READ.sub("", _LINK.sub(_link_text, sentence[start:end])).split())
        if not has_text(statement) or _ADDRESS.fullmatch(statement):
            continue
        claim = Claim((first + start, first + end), statement)
        if _TABLE_RULE.search(sentence):
            titles.append(claim)
        elif _TITLE.fullmatch(sentence[:end]) and not _ENDS_SENTENCE.search(statement.rstrip("?")):
            title = statement.rstrip(":：")
            (found if _states_something(statement) else titles).append(claim)
        elif start and title and length(statement) <= _FRAGMENT_WORDS and not _ENDS_SENTENCE.search(statement):
            found.append(claim._replace(statement=f"{title}: {statement}"))
        else:
            found.append(claim)
    return found or titles


def _link_text(link: regex.Match[str]) -> str:
    return f"[{link[1]}]" if link[1].isdigit() else link[1]


def _states_something(title: str) -> bool:
    """Return whether a title may make a claim. In doubt it does, so that it is checked."""
    subject = stems(title) - _FRAMING
    has_verb = any(word in _STATING and before != "here" for before, word in pairwise(words(title)))
    return len(subject) > _TITLE_STEMS or (bool(subject) and has_verb)
