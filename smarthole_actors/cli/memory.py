"""`memory list` and `memory check`."""

from smarthole_actors.cli.display import complain, out, print_json, print_rows, say
from smarthole_actors.cli.memory_places import Place, Whose, places_of
from smarthole_actors.cli.status import Status
from smarthole_actors.cli.visiting import writing_to
from smarthole_actors.reflection.memories.folder import MemoryFolder, faults_in, mend_index
from smarthole_actors.settings import Settings
from smarthole_actors.text import counted
from smarthole_actors.vault.staging import all_or_nothing

_FIELDS = ("name", "type", "description", "body", "source", "quote", "updated")


async def list_memories(settings: Settings, whose: Whose, as_json: bool) -> Status:
    shelves = [(place, place.folder.read()) for place in places_of(settings, whose)]
    records = [
        {
            **(place.scope._asdict() if place.scope else {"user": None, "key": None}),
            **{name: getattr(memory, name) for name in _FIELDS},
            "file": str(place.shown(memory.path)),
        }
        for place, shelf in shelves
        for memory in shelf.items
    ]
    if as_json:
        print_json(records)
    elif not records:
        say("No memories yet.")
    elif out.is_terminal:
        for place, shelf in shelves:
            say(str(place), "bold")
            for memory in shelf.items:
                say(f"  {memory.name} ({memory.type}): {memory.description}")
    else:
        columns = ("user", "key", "name", "type", "description", "file")
        rows = ([record[name] or "" for name in columns] for record in records)
        print_rows([name.title() for name in columns], rows)
    for warning in (warning for _, shelf in shelves for warning in shelf.warnings()):
        complain(warning)
    return Status.DONE


async def check(settings: Settings, whose: Whose, mend: bool) -> Status:
    places = places_of(settings, whose)
    if mend:
        for place in places:
            await _mend(place)
    faults = sum(map(report_faults, places))
    say(f"Checked {counted(len(places), 'folder')}: {counted(faults, 'fault')}.")
    return Status.FAILED if faults else Status.DONE


def report_faults(place: Place) -> int:
    faults = faults_in(place.folder)
    for fault in faults:
        say(f"{place.shown(fault.path)}: {fault.check}. {fault.detail}", "red")
    return len(faults)


async def _mend(place: Place) -> None:
    async with writing_to(place.files) as writer:
        await writer.run(
            lambda files: all_or_nothing(files, lambda it: mend_index(MemoryFolder(it, place.path)))
        )
