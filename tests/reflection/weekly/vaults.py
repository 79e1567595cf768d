"""Vaults to review, and a model that knows what is planted in them."""

import functools
import json
import posixpath
from datetime import datetime
from urllib.parse import unquote

import anyio
from markdown_it import MarkdownIt

from smarthole_actors import Settings
from smarthole_actors.llm import Completion
from smarthole_actors.reflection import weekly

NOW = datetime.fromisoformat("2026-01-22T09:30+09:00")  # a Thursday
WEEK = "weekly-2026-01-12"
REPORT = f"reports/retrospective/{WEEK}.md"
DECISIONS = "knowledge/self/decisions.md"
OBSERVATIONS = "knowledge/self/observations.md"
STATE = ".claude/state/retrospective.json"
HEADINGS = [
    "Cross-WS Themes",
    "Contradictions",
    "Stale Workspaces",
    "Decision Digest",
    "Self Observations",
]
MARKDOWN = MarkdownIt().enable(["table", "strikethrough"])


def on_one_loop(test):
    """For tables of texts, whose outcome owes nothing to the loop."""

    @functools.wraps(test)
    def run(**fixtures):
        anyio.run(functools.partial(test, **fixtures))

    return run


class Vault:
    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)
        self.settings = Settings(vault=root)

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def note(self, path, body="", **fields):
        lines = "".join(f"{name}: {value}\n" for name, value in fields.items() if value is not None)
        return self.write(path, f"---\n{lines}---\n\n{body}\n")

    def workspace(self, id_, body="", **fields):
        fields = {"created": "2026-01-13", "name": id_.title(), "status": "active"} | fields
        return self.note(f"workspace/{id_}/_workspace.md", body, **fields)

    def decision(self, path, body="## Decision\n\nGo ahead.", **fields):
        fields = {"created": "2026-01-14T10:00+09:00", "type": "decision"} | fields
        return self.note(f"workspace/{path}.md", body, **fields)

    def task(self, slug, body="", **fields):
        fields = {"created": "2026-01-14", "status": "done"} | fields
        return self.note(f"tasks/{slug}/_task.md", body, **fields)

    def journal(self, name, body):
        return self.note(f"inbox/journal/{name}.md", body, created=name[:10])

    def read(self, path=REPORT):
        return (self.root / path).read_bytes().decode()

    def replace(self, old, new, path=REPORT):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new))

    def state(self):
        return json.loads((self.root / STATE).read_bytes())

    def files(self):
        """Everything but the library's own folder."""
        paths = (path for path in self.root.rglob("*") if path.is_file())
        found = {path.relative_to(self.root).as_posix(): path.read_bytes() for path in paths}
        return {path: content for path, content in found.items() if ".smarthole" not in path}

    def section(self, heading, path=REPORT):
        text = self.read(path).replace("\r\n", "\n")
        return text.split(f"\n## {heading}\n")[1].split("\n## ")[0].strip()

    def links(self, path=REPORT):
        """Each link's text and the path that it leads to, as a renderer sees them."""
        links = []
        for block in MARKDOWN.parse(self.read(path)):
            children = block.children or []
            for index, token in enumerate(children):
                if token.type == "link_open":
                    target = unquote(token.attrs["href"], errors="surrogateescape")
                    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
                    links.append((children[index + 1].content, target))
        return links

    async def review(self, period="weekly", *, model=None, rerun=False, now=NOW, **settings):
        settings = self.settings.replace(**settings)
        return await weekly.review(settings, period, model=model, rerun=rerun, now=now)

    async def finalize(self, period=WEEK):
        return await weekly.finalize(self.settings, period, now=NOW)


def kind_of(schema):
    (name, *_) = schema["properties"]
    if name != "groups":
        return {"themes": "themes", "candidates": "observations"}[name]
    is_themes = "name" in schema["properties"]["groups"]["items"]["properties"]
    return "theme groups" if is_themes else "observation groups"


class Reader:
    """Reports the lines `theme: NAME = CONCLUSION` and `habit: TEXT` of the notes that it gets.

    `same` maps a name or a text to what it means. `answers` has, by kind of question, a function
    of the material that answers instead.
    """

    def __init__(self, same=(), answers=(), seconds=0):
        self.same, self.answers, self.seconds = dict(same), dict(answers), seconds
        self.requests, self.clients = [], []
        self.running = self.most_at_once = 0

    def __call__(self, client):
        self.clients.append(client)
        return self

    def asked(self, kind):
        requests = [each for each in self.requests if kind_of(each.output_schema) == kind]
        return [json.loads(request.messages[0].text) for request in requests]

    async def complete(self, request, on_text=None):
        self.requests.append(request)
        self.running += 1
        self.most_at_once = max(self.most_at_once, self.running)
        try:
            await anyio.sleep(self.seconds)
        finally:
            self.running -= 1
        return Completion(self.answer(request.output_schema, request.messages[0].text))

    def answer(self, schema, material):
        kind = kind_of(schema)
        answer = self.answers.get(kind) or getattr(self, kind.replace(" ", "_"))
        return json.dumps(answer(json.loads(material)))

    def themes(self, notes):
        themes = [
            {
                "name": line.partition(" = ")[0],
                "workspace": note["workspace"],
                "summary": f"About {line.partition(' = ')[0]}.",
                "conclusion": line.partition(" = ")[2],
                "anchor": note["path"],
            }
            for note, line in _planted(notes, "theme: ")
        ]
        return {"themes": themes, "contradictions_signal": []}

    def theme_groups(self, material):
        groups = [
            {
                "name": name,
                "summary": f"Several workspaces deal with {name}.",
                "members": numbers,
                "conflicting": numbers,
                "action": "prefer one",
            }
            for name, numbers in self._grouped(material["themes"], "name").items()
        ]
        return {"groups": groups}

    def observations(self, material):
        candidates = [
            {"observation": line, "sources": [note["path"]], "confidence": "low"}
            for note, line in _planted(material["notes"], "habit: ")
        ]
        return {"candidates": candidates}

    def observation_groups(self, listed):
        return {"groups": [{"members": each} for each in self._grouped(listed, "text").values()]}

    def _grouped(self, listed, field):
        groups = {}
        for each in listed:
            meaning = self.same.get(each[field], each[field])
            groups.setdefault(meaning, []).append(int(each["number"]))
        return groups


def _planted(notes, label):
    lines = ((note, line) for note in notes for line in note["text"].splitlines())
    return [(note, line.removeprefix(label)) for note, line in lines if line.startswith(label)]


def broken(_material):
    raise RuntimeError("the server is down")


def plant(vault):
    """Twelve workspaces with one theme and one contradiction. Returns a model that sees them."""
    for number in range(8):
        vault.workspace(f"other-{number}", f"theme: Subject {number} = Settled {number}.")
    vault.workspace("billing")
    vault.decision(
        "billing/001-store", "## Decision\n\nPostgres.\n\ntheme: Database = Use Postgres."
    )
    vault.workspace("search", created="2025-12-01")
    vault.note(
        "workspace/search/001-notes.md",
        "theme: Storage engine = Use SQLite only.",
        created="2026-01-02",
    )
    vault.workspace("hiring", "theme: Onboarding = (in progress)")
    vault.workspace("docs", "theme: First week = Pair on day one.", status="completed")
    vault.journal("2026-01-12-090000", "habit: Decides after a walk.")
    vault.journal("2026-01-15-220000", "habit: Walks before choosing.\nhabit: Works late.")
    return Reader(
        {
            "Storage engine": "Database",
            "First week": "Onboarding",
            "Walks before choosing.": "Decides after a walk.",
        }
    )
