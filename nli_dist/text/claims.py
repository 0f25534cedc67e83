"""Split an answer, which may be written in Markdown, into the claims that are checked one by one."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from nli_dist.text.relevance import stems
from nli_dist.text.sentences import CITATION, MARKER, Span, has_text, sentences, tables
from nli_dist.text.words import length

_QUOTE = rf">(?!=|[ ~]?(?!{MARKER})[\p{{Sc}}.-]?\d)"  # not as in ">50%"
_OPENING = regex.compile(
    rf"(?:[^\p{{L}}\p{{N}}\n]*+\n)*+(?:\s|{_QUOTE})*+(?:[-*_=]{{3,}}+\s++)?(?:{MARKER}[ \t]*+(?:\[[ xX]\] )?){{0,3}}"
)
_LAST_LINE_OF_MARKS = regex.compile(r"(?r)\n[^\p{L}\p{N}]*$")
_NOT_READ = regex.compile(
    rf"^(?:```|~~~)\w*+$|[ \t]?{CITATION}"
    r"|(?<![\w*])[*_]{1,3}(?=[^\s*_])|(?<=[^\s*_])[*_]{1,3}(?![\w*])|`|^\||\|$"
)
_LINK = regex.compile(r"\[([^\[\]\n]{1,300})\]\((?:https?://|www\.|[/#])[^()\s]*+\)")
_ADDRESS = regex.compile(r"[:\s<]*+https?://[!-~]++")
_TITLE = regex.compile(r"(?s)[\s>]*+#.*|.*[:：][*_]*+|\*\*[^*]++\*\*")
_ENDS_SENTENCE = regex.compile(r"\p{Sentence_Terminal}[\p{Pe}\p{Pf}\"']*+$")
_STATES = regex.compile(r"(?i)\s(?:is|are|was|were|has|have|can|will|does|do|not|never|should)\b")
_DENIES = regex.compile(r"(?i)\b(?:no|not|cannot|never|avoid|myths?|false|untrue|wrong|mistakes?)\b|n['’]ts?\b")
_PREAMBLE = regex.compile(
    r"(?i)^(?:sure, )?(?:(?:based on|according to) the [\w ]{1,30}, )?(?:here(?:['’]s| is| are) )?"
)

_FRAMING = r"""answer article background conclusion context detail document example explanation finding highlight
    information introduction list news note overview passage point question reference response result source step
    summarize summarized summary takeaway text tl;dr (?:passage|source|step|part)\s\d+ \d+\swords(?:\sor\sless)?"""
"""The nouns with which a title speaks of the answer itself, as in "Here is a summary of the passages:"."""
_SECTIONS = r"""advantage avoid benefit con cost definition description diagnosis disadvantage dosage feature history
    ingredient instruction limitation location method myth option prevention pro recommendation requirement review risk
    side\seffect symptom timeline tip treatment usage warning (?:cause|use)(?!s?\s(?!and|of))"""
"""The usual names of sections, which say what kind of text follows."""
_JOINING = r"""(?:here|below|what)\s(?:is|are) (?:is|are)(?=\sas|$) here['’] a above according an and as based below brief
    final follow following for from given in key main my of on provided requested short so sure the these this to within
    you your"""


def _phrase_of(nouns: str) -> regex.Pattern[str]:
    """Return a pattern for a title of these nouns and joining words. One that ends as "The answer is A" is not such."""
    noun, joining = (rf"(?:(?:{'|'.join(each.split())})s?(?![\w'’])[ ,&?]*+)" for each in (nouns, _JOINING))
    return regex.compile(rf"(?i)(?:\d+\. )?{joining}*+{noun}(?:{noun}|{joining})*+(?<!\ba)")


_FRAMING_TITLE, _PLAIN_TITLE = _phrase_of(_FRAMING), _phrase_of(f"{_FRAMING} {_SECTIONS}")
_TITLE_STEMS = 3
_FRAGMENT_WORDS = 3
_TITLE_END = 100
"""Items repeat only this many characters from each end of their title, so that memory stays linear in the answer."""


class Claim(NamedTuple):
    span: Span
    """Where the claim is in the answer, without the marker of its heading or list item."""
    statement: str
    """The text that the model reads. It has no Markdown and no citations."""


class _Title(NamedTuple):
    prefix: str = ""
    """What is read before a claim that depends on the title."""
    is_claim: bool = True
    """Whether it is checked by itself, whatever follows it."""
    binds: bool = False
    """Whether even a whole sentence depends on it, as after "Avoid:"."""
    has_colon: bool = False

    @staticmethod
    def of(statement: str) -> "_Title":
        name = statement.rstrip(":：")
        prefix, has_colon = _PREAMBLE.sub("", name), name != statement
        if len(prefix) > 2 * _TITLE_END:
            start, end = prefix[:_TITLE_END].rsplit(" ", 1)[0], prefix[-_TITLE_END:].split(" ", 1)[-1]
            return _Title(f"{start} ... {end}: ", True, bool(_DENIES.search(name)), has_colon)
        if _FRAMING_TITLE.fullmatch(name):
            return _Title(is_claim=False)
        is_plain, subject = bool(_PLAIN_TITLE.fullmatch(name)), stems(prefix)
        states = len(subject) > _TITLE_STEMS or (subject and _STATES.search(prefix))
        leads_in = has_colon and not (is_plain or states)
        return _Title(f"{prefix}: ", not (is_plain or leads_in), leads_in or bool(_DENIES.search(name)), has_colon)

    def completes(self, item: str) -> bool:
        """Return whether a list item is a fragment, which means little without the title."""
        is_sentence = _ENDS_SENTENCE.search(item) or _STATES.search(item)
        return not is_sentence and (self.has_colon or length(item) <= _FRAGMENT_WORDS)


def claims(answer: str) -> list[Claim]:
    """Return a claim for each sentence, list item, table row and title of an answer.

    Two kinds of title are left out if text follows them: a plain one, such as "Side effects", and a short one that is
    read with that text, as in "Avoid: alcohol".
    """
    found: list[Claim] = []
    title, waits = _Title(), False  # A title that waits is the last claim, until text follows it.
    for claim, sentence, has_marker in _pieces(answer):
        text, is_address = claim.statement, _ADDRESS.fullmatch(claim.statement)
        is_title = _TITLE.fullmatch(sentence) and not _ENDS_SENTENCE.search(text.rstrip("?"))
        if waits and not (title.binds and (is_title or is_address)):
            found.pop()
            depends, waits = title.binds, False
        else:
            depends = title.binds and (has_marker or "|" in text)
        if is_address:
            continue
        if is_title:
            title = _Title.of(text)
            waits = not title.is_claim
        elif depends or (has_marker and title.completes(text)):
            claim = claim._replace(statement=title.prefix + text)
        found.append(claim)
    return found


def _pieces(answer: str) -> Iterator[tuple[Claim, str, bool]]:
    """Yield each sentence but a table's header: as a claim, as it was written, and whether a marker opens it."""
    headers = {each.start() + len(each["header"].rstrip()) for each in tables(answer) if has_text(each["rows"])}
    for first, last in sentences(answer):
        sentence = answer[first:last]
        opening, marks = _OPENING.match(sentence), _LAST_LINE_OF_MARKS.search(sentence)
        start, end = opening.end() if opening else 0, len(sentence[: marks.start()].rstrip() if marks else sentence)
        statement = " ".join(_NOT_READ.sub("", _LINK.sub(_link_text, sentence[start:end])).split())
        if has_text(statement) and first + end not in headers:
            yield Claim((first + start, first + end), statement), sentence[:end], start > 0


def _link_text(link: regex.Match[str]) -> str:
    return f"[{link[1]}]" if link[1].isdigit() else link[1]
