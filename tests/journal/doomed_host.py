"""A host for tests to kill. Arguments: loop, vault, and a fault point.

It prints each run and delivery as a line, before anything can depend on it.
"""

import os
import signal
import sys

import anyio

from smarthole_actors import Ended, Settings, open_runtime
from smarthole_actors.journal.jobs import JobTables
from smarthole_actors.journal.journal import Journal
from smarthole_actors.journal.store import Store
from smarthole_actors.llm import Completion
from smarthole_actors.vault.retrospections import RetrospectionFile


def report(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at(owner, name, when, only_if=lambda *arguments: True):
    original = getattr(owner, name)

    def faulty(*arguments, **options):
        if when == "before" and only_if(*arguments):
            die()
        result = original(*arguments, **options)
        if only_if(*arguments):
            die()
        return result

    setattr(owner, name, faulty)


def is_ending(_, commit):
    return any(isinstance(event, Ended) for event in commit.events)


def announces(kind):
    return lambda _, news: any(event.type == kind for event in news.events)


def is_the_note(_, target):
    return str(target).endswith("retrospection.md")


class Reviewer:
    def review(self):
        report("review")
        return Completion("Title: Reviewed\nFine.")

    async def complete(self, request, on_text=None):
        return self.review()


FAULTS = {
    "end not committed": (Store, "apply", "after", is_ending),
    "end committed": (Journal, "_announce", "before", announces("ended")),
    "model answered": (Reviewer, "review", "after"),
    "draft not committed": (JobTables, "save_plan", "after"),
    "draft committed": (RetrospectionFile, "prepend", "before"),
    "before the rename": (os, "replace", "before", is_the_note),
    "after the rename": (os, "replace", "after", is_the_note),
    "written not committed": (Store, "finish_job", "after", lambda _, job_id, event: event),
    "written committed": (Journal, "_announce", "before", announces("retrospection")),
}


async def respond(turn):
    report("run", turn.key, turn.message_id, turn.attempt)
    if turn.text == "poison":
        die()
    if turn.text == "bye":
        turn.end_conversation()
    return f"re {turn.message_id}"


async def deliver(outcome):
    report("delivered", outcome.key, outcome.message_id, outcome.type)


async def main(vault, task):
    settings = Settings(vault=vault, enable_conversation_retrospection=True)
    async with open_runtime(
        settings, responder=respond, deliver=deliver, model=lambda _: Reviewer()
    ) as runtime:
        if task != "recover":
            await runtime.tell("a", "poison" if task == "poison" else "bye", message_id="m1")
        await runtime.wait_settled()


if __name__ == "__main__":
    loop, vault, task = sys.argv[1:]
    if task in FAULTS:
        die_at(*FAULTS[task])
    anyio.run(main, vault, task, backend=loop)
