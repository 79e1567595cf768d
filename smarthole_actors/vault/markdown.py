"""All escaping: makes a user's or a model's text safe to put between other people's Markdown.

`literal` and its kin show text as it was typed. `contained` and `inline` let its own markup work.
They edit it in place, on the lines that the parser points to, rather than parse and print it again:
a quote from a transcript should still be found by searching for it. A second parse checks the
result, and text that fails the check goes into a code fence whole. All of them mask secrets, and
leave nothing that a plugin would run.
"""

import re
import unicodedata
from urllib.parse import quote, unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from smarthole_actors.masking import mask_secrets
from smarthole_actors.text import one_line, well_formed
from smarthole_actors.vault import plugins

TEXT_LIMIT = 1_000
QUOTE_LIMIT = 300

_TOP_HEADING = 3
_MAX_NESTING = 20

# Without HTML and link definitions, all that is not code is prose, and gets escaped as prose.
_OUTLINER = MarkdownIt().disable(["html_block", "reference", "inline"])
_BLOCK_CHECKER = MarkdownIt().disable("inline")
_CHECKER = MarkdownIt().disable("text_join")
_TABLE_CHECKER = MarkdownIt().enable("table").disable("text_join")
_INLINE_READER = MarkdownIt().enable("strikethrough")

_TARGET = re.compile(r"\\.|\]\((?:<([^<>]*)>|((?:[^()]|\([^()]*\))*+))\)")
_UNSAFE_IN_TARGET = re.compile(r"[^\w/.~-]")
_OPENS_A_BLOCK = re.compile(r"^(?:\d+(?=[.)])|(?=[-+>#=|:]))")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_LINE_BREAK = re.compile("\r\n|[\r\v\f\x85\u2028\u2029]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_LOOKALIKE_MARKER = re.compile(r"<!--(?=\s*+conversation\s*+:)", re.IGNORECASE)
_BOUNDARY_LINE = re.compile(r"^(?:## |---[ \t]*$)", re.MULTILINE)
_INLINE_SUSPECT = re.compile(r"<[A-Za-z/!?]|%%|!\[|\$\$")
_BLOCK_SUSPECT = re.compile(
    r"```|~~~|#(?<![^\s>]#)#?(?!\S)|[-=](?<![^\s>].)[-=]*+[ \t]*+$", re.MULTILINE
)
_PROSE = re.compile(
    r"""
      (?P<keep> \\[^\n] | (?P<ticks>`++) .*? (?<!`)(?P=ticks)(?!`) | `+ )
    | (?P<html> < (?=[A-Za-z/!?]) (?! https?://[^\s<>]*> | [\w.+-]+@[A-Za-z0-9.-]+> ) )
    | (?<=%)% | (?<=!)\[ | (?P<math> (?<=\$)\$ )
    """,
    re.VERBOSE | re.DOTALL,
)
_TITLE_MARKUP = re.compile(
    r"""
      [\\`*\[\]] | (?<![^\W_])_ | _(?![^\W_]) | &(?=\#?\w+;)
    | (?<=%)% | =(?==) | ~(?=.*~) | \$(?=.*\$) | (?<!\S)\#(?=[^\W\d])  # Obsidian's own
    """,
    re.VERBOSE,
)


def literal(line: str) -> str:
    """Escape one line, so that it reads as it was typed."""
    return _TITLE_MARKUP.sub(r"\\\g<0>", _cleaned(line)).replace("<", "&lt;")


def literal_paragraph(line: str) -> str:
    """As `literal`, for the start of a line."""
    return _OPENS_A_BLOCK.sub(r"\g<0>\\", literal(line))


def literal_heading(line: str) -> str:
    """As `literal`, for the end of a heading, where a last `#` would vanish."""
    return re.sub(r"(?<!\S)#+$", r"\\\g<0>", literal(line))


def link(name: str, path: str) -> str:
    """A link to a relative path that also works in a table. Letters stay readable."""
    target = _UNSAFE_IN_TARGET.sub(lambda found: _percent_encoded(found[0]), path)
    label = literal(name).replace("|", r"\|")
    return f"[{label}]({target})"


def link_targets(markdown: str) -> list[str]:
    """The paths that a line links to, however they are spelled."""
    targets = filter(None, (found[1] or found[2] for found in _TARGET.finditer(markdown)))
    return [unquote(each, errors="surrogateescape") for each in targets]


def plain(markdown: str) -> str:
    """What a line of Markdown says, without its markup."""
    (line,) = _INLINE_READER.parseInline(markdown)
    return " ".join("".join(map(_shown, line.children or ())).replace(plugins.JOINER, "").split())


def clipped(text: str, limit: int = TEXT_LIMIT) -> str:
    """A user's or a model's text as one printable line."""
    line = one_line(mask_secrets(_COLOUR.sub("", text)), limit)
    return _UNPRINTABLE.sub("\ufffd", well_formed(line))


def inline(text: str, limit: int = TEXT_LIMIT) -> str:
    """The same, as Markdown that affects nothing around it."""
    line = clipped(text, limit)
    safe = contained(line)
    return literal(line) if "\n" in safe else safe


def contained(text: str) -> str:
    """The text, changed just enough that it cannot affect or imitate what stands around it."""
    text = _LOOKALIKE_MARKER.sub("<!-- quoted", _cleaned(text)).rstrip().lstrip("\n")
    if _INLINE_SUSPECT.search(text) or _BLOCK_SUSPECT.search(text):
        text = plugins.with_plain_fences(text)
        mended = _mended(text)
        text = mended if _is_contained(mended) else _fenced(text)
    if plugins.may_hold_query(text) and any(
        map(_is_query, _TABLE_CHECKER.parse(text) + _CHECKER.parse(text))
    ):
        return plugins.without_queries(text)
    return text


def harmless(text: str) -> str:
    """Without secrets and scripts. It is all that a text needs where it is not read as Markdown."""
    return plugins.without_scripts(mask_secrets(text))


def _is_query(token: Token) -> bool:
    is_code = token.type in ("code_inline", "code_block", "fence")
    return (is_code and plugins.is_query(token.content)) or any(
        map(_is_query, token.children or ())
    )


def _shown(token: Token) -> str:
    if token.type == "html_inline" and token.content.startswith("<!--"):
        return ""
    return " " if token.type.endswith("break") else token.content


def _percent_encoded(character: str) -> str:
    is_accent = unicodedata.category(character).startswith("M")
    return character if is_accent else quote(character, errors="surrogateescape")


def _cleaned(text: str) -> str:
    return harmless(_CONTROL.sub("\ufffd", _LINE_BREAK.sub("\n", well_formed(text))))


def _mended(text: str) -> str:
    lines = text.split("\n")
    tokens = _OUTLINER.parse(text + "\n")
    levels = [int(token.tag[1]) for token in tokens if token.type == "heading_open"]
    demotion = _TOP_HEADING - min([_TOP_HEADING, *levels])
    open_math = text.count("$$") % 2 == 1
    # From the bottom up, so that an edit never moves the lines of those still to come.
    for index, token in reversed(list(enumerate(tokens))):
        if token.map is None:
            continue
        span = slice(*token.map)
        match token.type:
            case "paragraph_open":
                lines[span] = _inert(lines[span], open_math)
            case "heading_open":
                heading = _demoted(lines[span], token, tokens[index + 1].content, demotion)
                lines[span] = _inert([heading], open_math)
            case "hr" if token.markup.startswith("-"):
                lines[span] = [_respelled_rule(lines[span.start])]
            case "fence":
                lines[span] = _sealed(lines[span], token)
    return "\n".join(lines)


def _inert(lines: list[str], open_math: bool) -> list[str]:
    """Escape HTML, images, Obsidian's comments and unclosed math, except in code spans."""
    prose = "\n".join(lines)
    last_tag_end = prose.rfind(">")

    def escape(found: re.Match[str]) -> str:
        if found["keep"] or (found["math"] and not open_math):
            return found[0]
        if not found["html"]:
            return "\\" + found[0]
        at = found.start()
        is_comparison = at > last_tag_end and prose[at - 1 : at].isalnum() and prose[at + 1] != "!"
        return "<" if is_comparison else "&lt;"

    return _PROSE.sub(escape, prose).split("\n")


def _demoted(lines: list[str], heading: Token, content: str, demotion: int) -> str:
    hashes = "#" * min(6, int(heading.tag[1]) + demotion)
    if heading.markup.startswith("#"):
        return lines[0].replace(heading.markup, hashes, 1)
    # An underlined heading has only two levels, so it becomes one with hashes.
    words = [line.strip() for line in content.split("\n")]
    container = lines[0].rstrip().removesuffix(words[0])
    return f"{container}{hashes} {' '.join(words)}"


def _respelled_rule(line: str) -> str:
    start = line.index("-", len(line.rstrip("- \t")))
    return line[:start] + "___"


def _sealed(lines: list[str], fence: Token) -> list[str]:
    """Close a fence, and move lines that look like an entry's bounds off the margin."""
    container = lines[0][: lines[0].index(fence.markup)]
    if len(lines) < fence.content.count("\n") + 2:
        lines = [*lines, re.sub(r"[^>\s]", " ", container) + fence.markup]
    if not any(map(_BOUNDARY_LINE.match, lines)):
        return lines
    # A renderer takes the fence's own indentation off every line, so the code reads the same.
    if container:
        return [f" {line}" if _BOUNDARY_LINE.match(line) else line for line in lines]
    return [*_indented(lines[:-1]), " " + lines[-1].lstrip()]


def _fenced(text: str) -> str:
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return "\n".join(_indented([fence, *text.split("\n"), fence]))


def _indented(lines: list[str]) -> list[str]:
    return [line and f" {line}" for line in lines]


def _is_contained(text: str) -> bool:
    if _BOUNDARY_LINE.search(text):
        return False
    parsers = [_CHECKER if _INLINE_SUSPECT.search(text) else _BLOCK_CHECKER]
    if "|" in text:  # where tables exist, a cell's edge can cut a code span open
        parsers.append(_TABLE_CHECKER)
    for parser in parsers:
        *tokens, last = parser.parse(f"{text}\n\n<!---->")
        if last.content != "<!---->" or last.level or any(map(_is_harmful, tokens)):
            return False
    return True


def _is_harmful(token: Token) -> bool:
    return (
        token.type in ("html_block", "html_inline", "image")
        or token.tag in ("h1", "h2")
        or (token.type == "text" and "%%" in token.content)
        or token.level >= _MAX_NESTING - 1  # the parser looks no deeper
        or any(map(_is_harmful, token.children or ()))
    )
