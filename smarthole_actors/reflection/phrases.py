"""What plain wording, mostly English, shows about a user's message, without a model.

The patterns favour precision: a missed correction costs less than a reviewer who cries wolf.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from smarthole_actors.text import one_line

# People correct and ask at the start of a message. What comes later is mostly pasted material.
OPENING_CHARACTERS = 2_000
REQUEST_LIMIT = 10_000

_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s|\n")
_SENTENCE = re.compile(
    r"\S.*?(?:(?<!\b(?:dr|mr|ms|st))(?<!\bmrs)[.!?](?=\s)|[\u3002\uff01\uff1f]|$)",
    re.IGNORECASE | re.MULTILINE,
)
_CLOSING = re.compile(
    r"(?:thanks?(?: you)?(?: a lot| so much)?|thx|cheers|(?:good)?bye"
    r"|please|danke|merci|gracias)\W*",
    re.IGNORECASE,
)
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

_POLITE = r"""(?:(?:
    and|also|oh|ok|okay|no|so|now|just|actually|btw|by\ the\ way|hi|hello|hey|thanks|sorry
  | please|bitte|por\ favor | (?:can|could|will|would)\ you
  | i(?:\ want|\ need|.d\ like|\ would\ like)\ you\ to
)\W+)*"""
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
_FORGET = re.compile(
    rf"""{_POLITE}(?:
        forget\ (?!(?:that\ )?i\ (?:\w+\ )?(?:asked|said|mentioned)(?:\ \w+)?\s?(?:[,.!]|$))
          (?:that(?=\ \w+(?:['\u2019]\w+)?\ \w)
            | (?:everything|what\ i\ (?:said|told\ you))\ about
            | about(?=\ (?:my|our)\b)
            |(?=(?:i|my|we|our)\b))
      | vergiss,?(?:\ bitte)?,?\ dass | oubliez?\ que | olvida\ que | 请?忘[记掉]
    )\s*(?P<what>.+?)(?:[,;]\s.*|\ and\ (?:never|do\ not|don.t)\b.*|(?:\ please)?\W*)$
    | (?P<before>.+?)\s?(?:잊어\s?(?:줘|주세요)|忘れて(?:ください)?)\W*$""",
    re.IGNORECASE | re.VERBOSE,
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
    """Each runs to the end of its paragraph, or to a question, a farewell or another request.

    A bare "Remember this." means what follows, or else what came before.
    """
    sentences, taken = _whole_sentences(text), 0
    for number, sentence in enumerate(sentences):
        if sentence.start() >= OPENING_CHARACTERS:
            return
        said, is_rule, is_standing = sentence[0].strip(), False, False
        before = [each[0] for each in sentences[taken:number] if not _is_aside(each[0])]
        if asked := _KEEP_IN_MIND.match(said):
            is_rule, is_standing = bool(asked["rule"]), bool(asked["standing"])
            first = said[asked.end() :]
            if said.endswith("?"):  # "Remember that trip?" asks about the past.
                is_request = re.match(r"(?i).*\b(can|could|will|would) you\b", asked[0])
                if not is_request or not re.search(r"(?i)\b(this|that)\b", asked[0]):
                    continue
                first = first.rstrip("?")
            rest = _continuation(sentences, number, is_announced=not first or said.endswith(":"))
            parts, taken = ([first, *rest] if first or rest else before), number + len(rest) + 1
        elif asked := _AFTERTHOUGHT.search(said):
            parts, taken = [*before, said[: asked.start()]], number + 1
        else:
            continue
        statement = one_line(" ".join(parts), REQUEST_LIMIT)
        if " " in statement or len(statement.encode(errors="replace")) >= 12:
            instructs = is_rule or is_standing or _CONDUCT.match(statement) is not None
            yield Reminder(statement, is_rule, instructs)


def is_instruction(text: str) -> bool:
    asked = _KEEP_IN_MIND.match(text)
    return bool(_CONDUCT.match(text) or (asked and asked["standing"]))


def withdrawals_in(text: str) -> list[str]:
    """What a user asks to have forgotten: of "Forget that I smoke", "I smoke"."""
    asked = (_FORGET.match(each[0]) for each in _whole_sentences(text[:OPENING_CHARACTERS]))
    return [each["what"] or each["before"] for each in asked if each]


def sentences_around(quote: str, text: str) -> str | None:
    """The whole sentences that hold a quote, so that no "not" and no "my son" is cut off."""
    words = re.findall(r"\w+", quote[:REQUEST_LIMIT])
    edge = r"(?<![a-z0-9]){}(?![a-z0-9])".format(r"\W+".join(map(re.escape, words)))
    if not words or not (found := re.search(edge, text, re.IGNORECASE)):
        return None
    held = (
        s[0]
        for s in _SENTENCE.finditer(text)
        if s.end() > found.start() and s.start() < found.end()
    )
    return one_line(" ".join(held), REQUEST_LIMIT)


def _whole_sentences(text: str) -> list[re.Match[str]]:
    return list(_SENTENCE.finditer(text.lstrip()[: OPENING_CHARACTERS + REQUEST_LIMIT + 1]))


def _continuation(sentences: list[re.Match[str]], number: int, *, is_announced: bool) -> list[str]:
    """What was announced, as a list is by a colon, may have several paragraphs."""
    rest = []
    for last, sentence in itertools.pairwise(sentences[number:]):
        said = sentence[0].strip()
        is_new_paragraph = sentence.string.count("\n", last.end(), sentence.start()) > 1
        is_request = _KEEP_IN_MIND.match(said) or _FORGET.match(said) or _AFTERTHOUGHT.search(said)
        if is_request or _is_aside(said) or (is_new_paragraph and not is_announced):
            break
        rest.append(said)
    return rest


def _is_aside(sentence: str) -> bool:
    said = sentence.strip()
    is_greeting = _GREETING.fullmatch(said) or _CLOSING.fullmatch(said)
    return bool(is_greeting or _FORGET.match(said)) or said.endswith(("?", "\uff1f"))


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
