"""Keeps Obsidian's plugins from running a user's or a model's text.

Templater runs `<% %>` anywhere in a file, and again in what a note shows. Dataview runs code that
starts with `$=` or `=`, in a span or a block. Any plugin may claim a fence's language. Escapes are
of no use inside code, so an invisible character breaks up what a plugin looks for.
"""

import re

JOINER = "\u2060"

_PLAIN_LANGUAGES = frozenset(
    """
    bash bat c c# c++ clojure cmake console cpp cs csharp css csv dart diff docker dockerfile elixir
    env erlang go graphql groovy haskell hcl html http ini java javascript js json json5 jsonc jsonl
    jsx julia kotlin kt latex log lua make makefile markdown matlab md nginx ocaml output patch perl
    php plain plaintext powershell properties proto ps1 py pycon python r rb regex rs ruby rust
    scala scss sh shell sql swift tex text toml ts tsx txt typescript xml yaml yml zig zsh
    """.split()  # noqa: SIM905
)
_FENCE = re.compile(
    r"^(?P<opening>[ \t>*+\d.)-]*+(?:`{3,}+(?![^\n]*`)|~{3,}+)[ \t]*+)(?P<language>\S+)",
    re.MULTILINE,
)
_TEMPLATE = re.compile(
    r"(?:<|&lt;|&#0*60;|&#x0*3c;)(?=\\?%|&(?:percnt|#0*37|#x0*25);)", re.IGNORECASE
)
_SCRIPT = re.compile(r"(?=\$=)(?<![^\s`>\ufeff])")
# Dataview's queries, and the fields, buttons and dice of other plugins.
_QUERY = r"(?==|(?:INPUT|VIEW|BUTTON)\[|button-|dice[\w+-]{0,4}:)"
_STARTS_AS_QUERY = re.compile(rf"[\s\ufeff]*{_QUERY}")
_MAY_START_CODE = re.compile(rf"(?:`|^[ \t>*+\d.)-]*+)(?:[^\S\n]|\ufeff)*+{_QUERY}", re.MULTILINE)


def without_scripts(text: str) -> str:
    """For any text, wherever in a note it will stand."""
    if "$=" in text:
        text = _SCRIPT.sub(JOINER, text)
    return _TEMPLATE.sub(rf"\g<0>{JOINER}", text)


def with_plain_fences(markdown: str) -> str:
    """A fence in any but an ordinary programming language becomes one of text."""

    def plain(fence: re.Match[str]) -> str:
        is_plain = fence["language"].lower() in _PLAIN_LANGUAGES
        return fence[0] if is_plain else f"{fence['opening']}text {fence['language']}"

    return _FENCE.sub(plain, markdown) if "```" in markdown or "~~~" in markdown else markdown


def may_hold_query(markdown: str) -> bool:
    return _MAY_START_CODE.search(markdown) is not None


def is_query(code: str) -> bool:
    return _STARTS_AS_QUERY.match(code) is not None


def without_queries(markdown: str) -> str:
    return _MAY_START_CODE.sub(rf"\g<0>{JOINER}", markdown)
