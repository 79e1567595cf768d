"""A report's file, with what it keeps of the one that it replaces."""

import re
from datetime import datetime

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.weekly.dates import stamp
from smarthole_actors.reflection.weekly.markup import gist, linked_paths, plain
from smarthole_actors.reflection.weekly.observations import MAX_CANDIDATES, Observation
from smarthole_actors.reflection.weekly.rendering import NEEDS_MODEL, Contents, render
from smarthole_actors.reflection.weekly.report import Candidate, Report
from smarthole_actors.reflection.weekly.results import Warnings
from smarthole_actors.vault.encoding import TextFormat
from smarthole_actors.vault.files import Files
from smarthole_actors.vault.front_matter import BrokenFrontMatter, Document

_CREATED = re.compile(r"""^created: *["']?(\d[\w:.+ -]*\w)""", re.MULTILINE | re.IGNORECASE)


def report_file(
    files: Files, contents: Contents, old: bytes | None, now: datetime, warn: Warnings
) -> bytes:
    period = contents.period
    ticked = [each for each in Report(old or b"").candidates() if each.mark]
    if contents.observations.failed or contents.observations.absent == NEEDS_MODEL:
        contents = _with_kept(files, contents, ticked)
    body = render(contents, {each.gist: each.mark for each in ticked})
    again = {each.gist for each in Report(body.encode()).candidates()}
    for each in ticked:
        if each.mark == "x" and each.gist not in again:
            warn(f"A ticked observation did not come up again, and is gone: {plain(each.text)}")
    fields = {
        "created": stamp(now),
        "type": "retrospective",
        "date": now.date(),
        "period": period.id,
    }
    if old is None:
        return _document(None, fields, body)
    fields["updated"] = stamp(now)
    try:
        return _document(old, fields, body)
    except BrokenFrontMatter as error:
        warn(f"The front matter of {period.path} was written anew. {error}")
        if created := _CREATED.search(TextFormat.of(old).decode(old)):
            fields["created"] = created[1]
        return _document(None, fields, body)


def _with_kept(files: Files, contents: Contents, ticked: list[Candidate]) -> Contents:
    """A ticked observation stays if the model had no full chance to find it again."""
    found = contents.observations
    kept = {}
    for candidate in ticked:
        sources = tuple(path for path in linked_paths(candidate.sources) if _exists(files, path))
        if sources:
            kept[candidate.gist] = Observation(plain(candidate.text), sources)
    items = kept | {gist(each.text): each for each in found.items}
    return contents._replace(observations=found._replace(items=[*items.values()][:MAX_CANDIDATES]))


def _exists(files: Files, path: str) -> bool:
    try:
        return files.read(path) is not None
    except (InvalidInput, StorageError):
        return False


def _document(old: bytes | None, fields: dict[str, object], body: str) -> bytes:
    """Of the fields that a note has, only `updated` changes."""
    document = Document(old)
    kept = document.note.fields.keys() - {"updated"}
    document.set(**{name: value for name, value in fields.items() if name not in kept})
    document.body = body
    return document.render()
