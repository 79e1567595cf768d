"""`memory review`."""

from collections.abc import Sequence

from smarthole_actors.cli.asking import choose
from smarthole_actors.cli.display import complain, say
from smarthole_actors.cli.keyboard import at_terminal
from smarthole_actors.cli.memory_places import Place, Whose, places_of
from smarthole_actors.cli.memory_table import in_order, report, show_candidates
from smarthole_actors.cli.status import Status
from smarthole_actors.cli.visiting import writing_to
from smarthole_actors.errors import InvalidInput
from smarthole_actors.reflection.memories.changes import decide
from smarthole_actors.reflection.memories.memory import Candidate
from smarthole_actors.settings import Settings


async def review(
    settings: Settings,
    whose: Whose,
    approve: Sequence[str],
    reject: Sequence[str],
    *,
    headless: bool,
) -> Status:
    shelves = [(place, place.folder.proposals.read()) for place in places_of(settings, whose)]
    for warning in (warning for _, shelf in shelves for warning in shelf.warnings()):
        complain(warning)
    waiting = [(place, in_order(shelf.items)) for place, shelf in shelves if shelf.items]
    _check_ids([each.id for _, found in waiting for each in found], approve, reject)
    if not waiting:
        say("Nothing waits for review.")
    asks = at_terminal() and not (headless or approve or reject)
    statuses = [Status.DONE]
    for place, found in waiting:
        approved = [
            c for c in found if c.id in approve or ("all" in approve and c.id not in reject)
        ]
        rejected = [c for c in found if c not in approved and {c.id, "all"} & set(reject)]
        if not (approve or reject) or approved or rejected:
            say(str(place), "bold")
            show_candidates(approved + rejected or found, with_ids=not asks)
        if asks:
            approved, rejected = await _ask(found)
        if approved or rejected:
            statuses.append(await _decide(place, approved, rejected))
    if waiting and not (asks or approve or reject):
        say("Decide with --approve ID and --reject ID, or run this at a terminal.", "dim")
    return max(statuses)


def _check_ids(known: list[str], approve: Sequence[str], reject: Sequence[str]) -> None:
    for id_ in (*approve, *reject):
        if id_ in approve and id_ in reject:
            raise InvalidInput(f"Approve or reject {id_}, not both.")
        if id_ != "all" and id_ not in known:
            raise InvalidInput(f"No proposal has the id {id_}. 'memory review' lists them.")
        if id_ != "all" and known.count(id_) > 1:
            raise InvalidInput(f"Several folders have a proposal {id_}. Add --user or --key.")


async def _ask(found: list[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
    numbers = set(range(1, len(found) + 1))
    approved = await choose("Apply which?", numbers, numbers)
    rest = numbers - approved
    rejected = await choose("Discard which? The rest go on waiting.", rest, rest) if rest else rest
    return [found[n - 1] for n in sorted(approved)], [found[n - 1] for n in sorted(rejected)]


async def _decide(place: Place, approved: list[Candidate], rejected: list[Candidate]) -> Status:
    async with writing_to(place.files) as writer:
        outcome = await writer.run(lambda files: decide(files, place.path, approved, rejected))
    return report(place, outcome, [each.skip("rejected") for each in rejected])
