import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from smarthole_actors.vault.markdown import contained

PIECES = [
    *["\n", "\n", "\n", "\n\n", "\r", "\u2028", " ", "  ", "    ", "\t", "\\", "word", "x"],
    *["# ", "## ", "### ", "#", "---", "-", "===", "- ", "* ", "1. ", "> ", ">", "|", "-|-"],
    *["```", "````", "~~~", "`", "``", "%%", "%", "$$", "!", "[", "]", "(", ")", "[x]: y"],
    *["<", "<div", "<b>", "<script>", "<!--", "-->", "<?", "<!-- conversation: x -->"],
    *["![x](http://example.com/x.png)", "![x]", "<http://example.com>", "\ud800", "\0"],
]


@pytest.mark.parametrize(
    "text",
    [
        'The user said "add *milk* & eggs" at 3 < 4, x<y, 50% off, $5 -- twice!',
        "### Findings\n\n- one\n  1. two\n\n> a quote\n\n***",
        "`<div>`, `` %% ` ![a](b) `` and \\<b>",
        "[a link](https://example.com), <https://example.com>, <me@example.com>, [[Note]]",
        "```html\n<b> %% ![a](b)\n# comment\n```",
        "    <indented code>",
        "| a | b |\n|---|---|\n| `<c>` | d |",
        "$$\nx^2\n$$",
    ],
)
def test_harmless_text_keeps_every_character(text):
    assert contained(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# A\n## B\n###### C", "### A\n#### B\n###### C"),
        ("> ## Quoted", "> ### Quoted"),
        ("Two\nlines\n===\n- Item\n  ---", "### Two lines\n- #### Item"),
        ("a\n\n---\n\n> - - -", "a\n\n___\n\n> ___"),
        ("~~~~py\ncode", "~~~~py\ncode\n~~~~"),
        ("1. ```\n   code", "1. ```\n   code\n   ```"),
        ("```\n## a\n\n---\n   ```", " ```\n ## a\n\n ---\n ```"),
        ("  ```\n## a\n  ```", "  ```\n ## a\n  ```"),
        ("<script>\nx</script>", "&lt;script>\nx&lt;/script>"),
        ("a <!-- open", "a &lt;!-- open"),
        ("`<!-- conversation: a -->`", "`<!-- quoted conversation: a -->`"),
        ("a %% hidden", r"a %\% hidden"),
        ("$$\nx", "$\\$\nx"),
        ("![a](https://example.com/a.png)", r"!\[a](https://example.com/a.png)"),
        ("a\r\n\r\n## b\0\ud800", "a\n\n### b\ufffd\ufffd"),
    ],
)
def test_what_would_reach_outside_is_mended(text, expected):
    assert contained(text) == expected


@pytest.mark.parametrize("text", ["[a](`) <b> `", "a|b\n-|-\n`x|<b>`", "> " * 30 + "<b>"])
def test_what_cannot_be_mended_is_fenced(text):
    (fence,) = MarkdownIt().parse(contained(text))
    assert (fence.type, fence.content) == ("fence", text + "\n")


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text())
def test_no_text_breaks_the_file(text):
    safe = contained(text)
    safe.encode()
    assert not any(line.startswith("## ") or line == "---" for line in safe.splitlines())
    assert not re.search(r"<!--\s*conversation:", safe)
    for parser in (MarkdownIt(), MarkdownIt().enable("table")):
        document = f"## Before\n\n{safe}\n\n<!-- end -->\n\n---\n\n## After\n\n[x]: http://x\n"
        html = parser.render(document)
        inside = html.removeprefix("<h2>Before</h2>\n")
        assert inside.endswith("<!-- end -->\n<hr />\n<h2>After</h2>\n")
        assert not re.search(r"<(h1|h2|img|div|b>|script|\?|!)", inside.rpartition("<!-- end")[0])
