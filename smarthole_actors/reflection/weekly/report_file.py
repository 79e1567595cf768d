"""A report's file, with what it keeps of the one that it replaces."""

import re
from datetime import datetime

from smarthole_actors.errors import InvalidInput, StorageError
from smarthole_actors.reflection.weekly.dates import stamp
from smarthole_actors.reflection.weekly.markup import gist, linked_paths, plain
from smarthole_actors.reflection.weekly.observations import MAX_CANDIDATES, Observation
from smarthole_actors.reflection.weekly.rendering import Contents, render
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
    body = render(_with_kept(files, contents, ticked), {each.gist: each.mark for each in ticked})
    again = {each.gist for each in Report(body.encode()).candidates()}
    for each in ticked:
        if each.mark == "x" and each.gist not in again:
            warn(
                f"A ticked observation did not come up again, and was left out: {plain(each.text)}"
            )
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
    """A ticked observation stays if it is the owner's, or had no full chance to come up again."""
    found = contents.observations
    is_incomplete = found.failed or found.left_out or found.absent
    the_report = (contents.period.path,)
    kept = {}
    for candidate in ticked:
        cited = tuple(linked_paths(candidate.sources))
        if is_incomplete or cited in ((), the_report):
            sources = tuple(path for path in cited if _exists(files, path))
            kept[candidate.gist] = Observation(plain(candidate.text), sources or the_report)
    items = kept | {gist(each.text): each for each in found.items}
    # The limit is for the model's proposals, and pushes out no tick.
    ticks = {each.gist for each in ticked}
    listed = [
        each for n, (key, each) in enumerate(items.items()) if n < MAX_CANDIDATES or key in ticks
    ]
    return contents._replace(observations=found._replace(items=listed))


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
