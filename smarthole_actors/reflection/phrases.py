"""What plain wording, mostly English, shows about a user's message, without a model.

The patterns favour precision: a missed correction costs less than a reviewer who cries wolf.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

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

_POLITE = r"(?:(?:and|also|oh|ok|okay|no|please|bitte|por\ favor|(?:can|could|will)\ you)\W+)*"
_KEEP_IN_MIND = re.compile(
    rf"""{_POLITE}(?:
        (?P<rule> add\ (?:this|that|it)\ to\ (?:the|your)\ rules | new\ rule(?=:) )
      | (?P<standing> from\ now\ on | ab\ jetzt | désormais | de\ ahora\ en\ adelante )
      | (?:remember|keep\ in\ mind|don.t\ forget)
        (?:\ (?:this|that)\b | (?=\s*[:,]|\ (?:i|my|we|our)\b) | \ to(?=\ (?:always|never)\b))
      | merke?\ dir(?:\ das\b|,\ dass)? | (?:retiens|souviens-toi)(?:\ que|\ ceci|(?=\s*:))
      | recuerda(?:\ que|\ esto|(?=:))
      | 请?记住 | 기억해\s?(?:줘|주세요)? | 覚えて(?:おいて)?(?:ください)?
    )[\s,:.!\u2013\u2014\u3001\u3002\uff0c\uff1a-]*(?:please\W*$)?""",
    re.IGNORECASE | re.VERBOSE,
)
_AFTERTHOUGHT = re.compile(
    r"[,;]\s(?:so )?(?:please )?remember (?:this|that)\W*$"
    r"|\s?(?:기억해\s?(?:줘|주세요)|覚えておいて(?:ください)?)\W*$",
    re.IGNORECASE,
)
_CONDUCT = re.compile(r"(?:please )?(?:always|never|do not|don.t)\b", re.IGNORECASE)
_ABOUT_ONESELF = re.compile(
    r"\b(?:i|my|me|mine|ich|mein\w*|mi[rc]h?|je|j|mon|ma|mes|moi|yo|soy|mis?|나는|저는|내|제)\b|[我私僕]",
    re.IGNORECASE,
)


class Reminder(NamedTuple):
    """Something that a user asked to have kept."""

    statement: str
    for_the_rules: bool
    is_instruction: bool

    @property
    def is_personal(self) -> bool:
        return not self.for_the_rules and _ABOUT_ONESELF.search(self.statement) is not None


def reminders_in(text: str) -> Iterator[Reminder]:
    """A bare "Remember this." means the next sentence, or else the one before."""
    sentences = _sentences(text)
    for number, sentence in enumerate(sentences):
        is_rule = is_standing = False
        if asked := _KEEP_IN_MIND.match(sentence):
            is_rule, is_standing = bool(asked["rule"]), bool(asked["standing"])
            statement = sentence[asked.end() :]
            if sentence.endswith("?"):  # "Remember that trip?" asks about the past.
                is_request = re.match(r"(?i).*\b(can|could|will) you\b", asked[0])
                if not is_request or not re.search(r"(?i)\b(this|that)\b", asked[0]):
                    continue
                statement = statement.rstrip("?")
            neighbours = sentences[number + 1 : number + 2] or sentences[number - 1 : number]
            statement = statement or "".join(neighbours)
        elif asked := _AFTERTHOUGHT.search(sentence):
            statement = sentence[: asked.start()]
        else:
            continue
        if " " in statement or len(statement.encode(errors="replace")) >= 12:
            instructs = is_rule or is_standing or _CONDUCT.match(statement) is not None
            yield Reminder(statement, is_rule, instructs)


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
        if _is_substantial(sentence) and not _SMALL_TALK.match(sentence):
            return sentence
    return None


def _is_substantial(sentence: str) -> bool:
    # Counted in bytes too, for the scripts that put no spaces between words.
    return sentence.count(" ") >= 2 or len(sentence.encode(errors="replace")) >= 16


def _sentences(text: str) -> list[str]:
    pieces = _SENTENCE_BREAK.split(text.lstrip()[:OPENING_CHARACTERS])
    return [one_line(piece, OPENING_CHARACTERS) for piece in pieces if piece.strip()]
