"""Shows candidates, and what became of them."""

from collections.abc import Sequence
from dataclasses import replace

from rich import box
from rich.table import Table
from rich.text import Text

from smarthole_actors.cli.display import complain, out, plain, print_rows, say
from smarthole_actors.cli.memory_places import Place
from smarthole_actors.cli.status import Status
from smarthole_actors.reflection.memories.changes import AppliedChanges
from smarthole_actors.reflection.memories.memory import Candidate
from smarthole_actors.text import counted

_ORDER = ("create", "update", "delete", "work item", "skipped")


def in_order(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: _ORDER.index(_action(each)))


def show_candidates(candidates: Sequence[Candidate], *, with_ids: bool = False) -> None:
    """At a terminal, with all that would be written."""
    labels = [each.id if with_ids else str(n) for n, each in enumerate(candidates, 1)]
    first = "Id" if with_ids else "#"
    if not out.is_terminal:
        rows = [
            (label, _action(c), c.type, c.name, c.description, _evidence(c), c.skipped or "")
            for label, c in zip(labels, candidates, strict=True)
        ]
        print_rows((first, "Action", "Type", "Name", "Description", "Evidence", "Reason"), rows)
        return
    table = Table(box=box.SIMPLE_HEAD, show_lines=True, pad_edge=False)
    for heading in (first, "Action", "Memory", "Evidence"):
        table.add_column(heading, overflow="fold", no_wrap=heading in (first, "Action"))
    for label, each in zip(labels, candidates, strict=True):
        text = each.text if each.description in each.text else f"{each.description}\n{each.text}"
        memory = [plain(each.file or f"{each.name} ({each.type})", "bold")]
        memory.append(plain(each.description if each.skipped else text.replace("\n\n", "\n")))
        evidence = [plain(_evidence(each))]
        if each.skipped:
            evidence.insert(0, plain(f"Skipped: {each.skipped}.", "yellow"))
        table.add_row(label, _action(each), Text("\n").join(memory), Text("\n").join(evidence))
    out.print(table)


def report(place: Place, outcome: AppliedChanges, passed_over: Sequence[Candidate]) -> Status:
    """The table has told why the others were passed over, so they are only counted."""
    for each in outcome.done:
        if each.skipped:
            say(f"Skipped {each.name}: {each.skipped}.")
    for each in (*outcome.done, *outcome.deferred):
        if each.action == "work_item" and not each.skipped:
            say(f"Work item: {each.description}")
    for each in outcome.deferred:
        if each.action != "work_item":
            say(f"Deferred to 'memory review': {each.action} {each.name}")
    for problem in (*outcome.problems, *outcome.blocked):
        complain(problem)
    index = place.folder.index
    entries = counted(len(index.entries()), "entry", "entries")
    summary = replace(outcome, done=[*outcome.done, *passed_over]).summary()
    say(f"{summary}. The index has {entries} in {counted(len(index.lines()), 'line')}.")
    return Status.FAILED if outcome.blocked or outcome.problems else Status.DONE


def _action(candidate: Candidate) -> str:
    return "skipped" if candidate.skipped else candidate.action.replace("_", " ")


def _evidence(candidate: Candidate) -> str:
    return f'"{candidate.quote}"' + (f" ({candidate.source})" if candidate.source else "")
