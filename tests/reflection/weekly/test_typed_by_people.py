"""A vault saved or spelled another way gives the same report, and its text stays text."""

import os
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors.reflection.weekly import latest_contradictions, markup
from smarthole_actors.vault.markdown import plain
from tests.reflection.weekly.vaults import (
    DECISIONS,
    HEADINGS,
    MARKDOWN,
    OBSERVATIONS,
    REPORT,
    Reader,
    Vault,
    on_one_loop,
    plant,
)
from tests.support import virtual_time

DATE = r"(created: )(\d{4})-(\d\d)-(\d\d).*"
RESPELLINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "quoted": lambda text: re.sub(r"(created|status|type): (.*)", r'\1: "\2"', text),
    "seconds": lambda text: re.sub(DATE, r"\1\2-\3-\4 23:59:59 -11:00", text),
    "utc": lambda text: re.sub(DATE, r"\1\2-\3-\4T00:00:00Z", text),
    "slashes": lambda text: re.sub(DATE, r"\1\2/\3/\4", text),
    "capitals": lambda text: re.sub(r"(status|type): .*|created", lambda m: m[0].title(), text),
    "comments": lambda text: re.sub(r"status: .*", r"\g<0>  # for now", text),
    "lists of one": lambda text: re.sub(r"(status|type): ", r"\1:\n  - ", text),
    "empty updated": lambda text: text.replace("created:", "updated:\ncreated:"),
}


@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
@on_one_loop
async def test_another_spelling_gives_the_same_report(vault, tmp_path, respell):
    other = Vault(tmp_path / "other")
    model = plant(vault)
    for path, content in vault.files().items():
        other.write(path, respell(content.decode()))
    await vault.review(model=model)
    assert (await other.review(model=model)).warnings == ()
    assert other.read() == vault.read()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")
@pytest.mark.parametrize(
    "name",
    [
        *["a | b", "x] (y", "[[w]] *z* `c`", "50% #1?; 100%25", "認証 設計", "हिन्दी", "e\u0301"],
        *["<b>&amp;", "a\\|b\\", "## Contradictions", "1. (sources: [a](b))", "C #"],
    ],
)
@on_one_loop
async def test_any_name_gives_working_links_and_stays_text(vault, name):
    quoted = f"'{name}'"
    for id_ in (name, "plain"):
        vault.workspace(id_, name=quoted, created="2026-01-01")
        body = f"# {markup.title(name)}\n\ntheme: {name} = {name} {len(id_)}.{id_[0]}"
        vault.decision(f"{id_}/001-{name}", body)
    vault.journal(f"2026-01-13 {name}", f"habit: {name}")
    model = Reader()
    model.answers["theme groups"] = lambda material: {
        "groups": [model.theme_groups(material)["groups"][0] | {"summary": name}]
    }
    result = await vault.review(model=model)
    vault.replace("- [ ]", "- [x]")
    assert await vault.finalize() == 1
    await vault.review(model=model, rerun=True)

    assert (result.themes, result.contradictions, result.stale_workspaces) == (1, 1, 2)
    assert [len(vault.links(path)) for path in (REPORT, DECISIONS, OBSERVATIONS)] == [9, 2, 1]
    for path in (REPORT, DECISIONS, OBSERVATIONS):
        assert all((vault.root / target).is_file() for _, target in vault.links(path))
    assert [text for text, _ in vault.links()].count(name) == 6
    tokens = MARKDOWN.parse(vault.read().split("---\n", 2)[2])
    headings = [tokens[n + 1].content for n, t in enumerate(tokens) if t.tag == "h2" and t.map]
    assert headings == HEADINGS
    assert "- [X] " in vault.read()
    (contradiction,) = await latest_contradictions(vault.settings)
    assert contradiction.theme == name
    assert all((vault.root / source).is_file() for source in contradiction.sources)


PIECES = [*"\\`*_[]()<>|#-+=~!&$%:;. \n", "a", "1", "é", "<!--", "-->", "&lt;", "http://a.b"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join).filter(str.strip))
def test_any_text_reads_as_it_was_typed(words):
    expected = " ".join(words.split())
    assert plain(markup.text(words)) == expected
    for line, tag in ((markup.paragraph(words), "p"), (f"### {markup.title(words)}", "h3")):
        opening, inline, _ = MARKDOWN.parse(line)
        assert (opening.tag, [child.content for child in inline.children]) == (tag, [expected])
    path = f"workspace/a{words}"
    assert markup.linked_paths(markup.link(words, f"{path}.md".replace("//", ""))) == [
        f"{path}.md".replace("//", "")
    ]


@virtual_time
async def test_a_note_that_cannot_be_used_is_named_and_the_rest_goes_on(vault, caplog):
    vault.workspace("good", created="2026-01-01")
    bad = {
        vault.write("workspace/a/_workspace.md", "---\nname: [x\n---\n"): "not valid YAML",
        vault.write("workspace/b/_workspace.md", "# No front matter"): "no status",
        vault.write("workspace/good/001-a.md", "---\ntype: decision\n"): "no closing",
        vault.decision("good/002-b", created=None): "no created date",
        vault.workspace("c", updated="01/02/2026"): "could mean two",
        vault.write("tasks/t/_task.md", "---\n- a list\n---\n"): "'name: value'",
        vault.write(
            "tasks/u/_task.md", "---\nstatus: open\n---\n\xe9".encode("cp1252")
        ): "not UTF-8",
        vault.write(
            "tasks/v/_task.md", "---\nstatus: open\n---\n" + "x" * 2**21
        ): "first 1,048,576 bytes",
        vault.write("inbox/journal/idea.md", "Undated."): "gives a date",
        "workspace/good/003-pipe.md": "not a regular file",
    }
    os.mkfifo(vault.root / "workspace/good/003-pipe.md")
    result = await vault.review()
    assert result.stale_workspaces == 1
    assert len(result.warnings) == len(bad)
    for path, cause in bad.items():
        assert any(path in warning and cause in warning for warning in result.warnings), path
    assert tuple(caplog.messages) == result.warnings


@virtual_time
async def test_a_decision_may_have_any_name(vault):
    for name in ("001 Entscheidung", "002_db", "003.決定", "004", "pricing"):
        vault.decision(f"w/{name}")
    result = await vault.review()
    assert (result.decisions, result.warnings) == (5, ())


@virtual_time
async def test_old_layouts_and_organized_copies_are_read(vault):
    vault.note("workspace/old/_session.md", created="2026-01-01", status="active")
    vault.note("workspace/loud/_Workspace.MD", created="2026-01-02", status="active")
    vault.journal("2026-01-13-090000", "habit: Raw.")
    vault.note("inbox/journal/_organized/2026-01-13-090000.md", "habit: Tidy.")
    await vault.review(model=Reader())
    assert vault.links() == [
        ("old", "workspace/old/_session.md"),
        ("loud", "workspace/loud/_Workspace.MD"),
        ("2026-01-13-090000", "inbox/journal/_organized/2026-01-13-090000.md"),
    ]
    assert "Tidy." in vault.read()
