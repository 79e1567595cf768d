import re

import pytest
from markdown_it import MarkdownIt

from smarthole_actors.vault.markdown import clipped, contained, inline, literal, plain
from smarthole_actors.vault.notes import Document


def what_plugins_run(markdown):
    html = MarkdownIt().render(markdown)
    return re.findall(r"language-(?!text|python)|<code[^>]*>\s*(?:\$?=|INPUT\[)|&lt;%", html) + (
        re.findall("<%", markdown)
    )


@pytest.mark.parametrize("escape", [contained, inline, lambda text: literal(clipped(text))])
@pytest.mark.parametrize(
    "text",
    [
        "```dataviewjs\ndv.paragraph(1)\n```",
        "> - ~~~~ DataviewJS x\n>   1",
        "1. ```js-engine\n   return 1\n   ```",
        "And `$= dv.current()`, `` $=1 `` or `\n$= 2`.",
        "`= this.file.name`",
        "```python\n\n  $= dv.current()\n```",
        "```\n= this.file\n```",
        "Text\n\n    = this.file",
        "`INPUT[toggle:done]`",
        "<%* await tp.user.run() %> `<% 1 %>` &lt;%+ 1 %> &#60;&#37;+ 1 %> <\\%+ 1 %>",
    ],
)
def test_a_plugin_finds_nothing_to_run(escape, text):
    assert what_plugins_run(text)
    assert what_plugins_run(escape(text)) == []


@pytest.mark.parametrize("text", ["```python\nx = 1\n```", "`x` = 1, and `a == b`", "5 < 6%"])
def test_ordinary_code_stays_as_it_is(text):
    assert contained(text) == text


def test_the_words_read_back_the_same():
    assert plain(literal("Use <% name %> or $= 1")) == "Use <% name %> or $= 1"


def test_front_matter_holds_no_template_and_no_secret():
    document = Document()
    document.set(description="<% tp.user.run() %>", tags=["password=hunter22"])
    assert not re.search(b"<%|hunter22", document.render())
