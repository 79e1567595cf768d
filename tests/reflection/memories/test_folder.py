import pytest

from smarthole_actors.reflection.memories.folder import MemoryFolder, faults_in, mend_index
from smarthole_actors.vault.files import MemoryFiles


def folder_of(index, **memories):
    files = MemoryFiles()
    files.contents["MEMORY.md"] = index.encode()
    for name, description in memories.items():
        note = f"---\nname: {name}\ndescription: {description}\ntype: user\n---\nMore on {name}.\n"
        files.contents[f"{name}.md"] = note.encode()
    return MemoryFolder(files, "")


def faults(folder):
    return [(fault.check, fault.path) for fault in faults_in(folder)]


def test_each_check_names_its_file_and_mending_sees_to_the_index():
    index = "- [a](tea.md) — x\n- [b](gone.md) — x\n- [c](drink.md) — x\n- [a](tea.md)\n"
    folder = folder_of(index, tea="Loves tea", drink="Hates tea", job="A nurse")
    folder.files.contents["bad.md"] = b"No front matter"
    assert sorted(faults(folder)) == [
        ("damaged", "bad.md"),
        ("duplicate", "drink.md"),
        ("duplicate", "tea.md"),
        ("missing file", "gone.md"),
        ("not indexed", "bad.md"),
        ("not indexed", "job.md"),
    ]
    del folder.files.contents["bad.md"]
    mend_index(folder)
    assert faults(folder) == [("duplicate", "drink.md")]


@pytest.mark.parametrize(("lines", "found"), [(199, []), (200, [("index too long", "MEMORY.md")])])
def test_the_index_is_under_200_lines(lines, found):
    assert faults(folder_of("text\n" * lines)) == found


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff* [Tea](./Tea.md) - likes it\r",
        '1. **[a \\] b](<tea.md> "title")**',
        "- [[tea|Tea]]",
        "- [tea](t%65a.md#why): see [this](other.md)\n- [site](https://example.com/a.md)",
    ],
)
def test_an_index_line_in_any_usual_form(line):
    assert faults(folder_of(f"{line}\n", tea="Loves tea")) == []
