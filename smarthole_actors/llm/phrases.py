"""What plain English wording shows about a user's message, without a model.

The patterns favour precision: a missed correction costs less than a reviewer who cries wolf.
"""

import re

from smarthole_actors.text import one_line

# People correct and ask at the start of a message. What comes later is mostly pasted material.
OPENING_CHARACTERS = 2_000

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s|\n")
_GREETING = re.compile(
    r"(hi|hello|hey|good (morning|afternoon|evening))( there)?\s?([,.!]+\s*|$)", re.IGNORECASE
)
_SMALL_TALK = re.compile(
    r"(how are you|i hope (you|this|all)|thanks|thank you|my (user id|name) is)\b", re.IGNORECASE
)
_CORRECTION = re.compile(
    r"""
    \b(that|this)('s|\ is|\ was)(\ still)?\ (wrong|incorrect|not\ (quite\ )?(right|correct))
        \b(?!\ (now|away|for))
    | \b(that|this)\ (isn't|wasn't)\ (right|correct)\b(?!\ (now|away|for))
    | (\bnot|n't)\ what\ i\ (asked|meant|said|wanted|requested)\b
    | \bi\ (didn't|did\ not|never)\ (ask\ (you|for)|say|tell\ you)\b
    | \bi\ (already|just)\ (told\ you|said)\b
    | ^(no\W+)?i\ (said|meant|told\ you|asked\ for)\b(?!\ to\ (ask|say|add|mention))
    | \byou(\ have|'ve)?\ (misunderstood|misread|ignored|made\ a\ mistake)\b
    | \byou\ (forgot|got\ (it|that|this)\ wrong)\b
    | \byou('re|\ are)\ (wrong|mistaken|not\ listening)\b
    | \byou\ (\w+\ ){1,4}the\ wrong\b
    | \bthere\ ((seems\ to|must|might|may)\ (be|have\ been)|has\ been|is)
        \ (a|some)\ (mistake|misunderstanding|mix-?up|confusion)\b
    | ^(no\W+)?(wrong|incorrect)(\ \w+)?\s?([,.!]|$)
    | ^no\W+not\ (that|this|the|those)\b(?!\ (time|i\ know))
    | ^(no\W+)?(please\ )?(undo|revert)\ (that|it|this)\b
    | \bstill\ (wrong|incorrect)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SUPPOSITION = re.compile(r"\b(if|unless|whether|in case)\b", re.IGNORECASE)


def correction_in(text: str) -> str | None:
    """The first sentence that tells the assistant it got something wrong."""
    for sentence in _sentences(text):
        match = _CORRECTION.search(sentence.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
        if match and not _SUPPOSITION.search(sentence, 0, match.start()):
            return sentence
    return None


def topic_of(text: str) -> str | None:
    """The first sentence that is more than a greeting or a word or two."""
    for sentence in _sentences(text):
        if greeting := _GREETING.match(sentence):
            sentence = sentence[greeting.end() :]
        # Counted in bytes too, for the scripts that put no spaces between words.
        substantial = sentence.count(" ") >= 2 or len(sentence.encode(errors="replace")) >= 16
        if substantial and not _SMALL_TALK.match(sentence):
            return sentence
    return None


def _sentences(text: str) -> list[str]:
    pieces = _SENTENCE_BREAK.split(text.lstrip()[:OPENING_CHARACTERS])
    return [one_line(piece, OPENING_CHARACTERS) for piece in pieces if piece.strip()]
