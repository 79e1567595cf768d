"""A busy host is killed again and again, among outages, poison and deploys.

The ledger is kept outside it: the host prints what it does, before anything can depend on it.
"""

import itertools
import logging
import os
import random
import signal
import sys
from collections import Counter

import anyio
import pytest

from smarthole_actors import Settings, open_runtime
from smarthole_actors.llm import Completion
from tests.hosts import entry_ids
from tests.support import LONG

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and needs SIGKILL")

KILLS_PER_LOOP = 500 if LONG else 12
KEYS = "abcdef"


class Host:
    def __init__(self, ledger, vault, round_number, mode):
        self.ledger, self.round_number, self.mode = ledger, round_number, mode
        self.settings = Settings(
            vault=vault,
            enable_conversation_retrospection=True,
            mailbox_size=4,
            shutdown_grace=0.05,
            retention_count=None,
        )

    def report(self, *words):
        os.write(self.ledger, f"{' '.join(map(str, words))}\n".encode())

    async def respond(self, turn):
        if turn.text == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        for step in ("charge", "ship"):
            await turn.step(step, self.act, turn, step)
            self.report("finished", turn.key, turn.message_id, step)
        if turn.text == "remind":
            turn.schedule(turn.message_id, after=0.02, text=turn.message_id)
        elif turn.text == "bye":
            turn.end_conversation()
            await self.runtime.send(turn.key, "farewell")
        return f"re {turn.message_id}"

    async def act(self, turn, step):
        self.report("ran", turn.key, turn.message_id, step)
        turn.state[step] = turn.state.get(step, 0) + 1
        await anyio.sleep(random.random() / 200)

    async def deliver(self, outcome):
        if self.mode == "outage":
            raise ConnectionError
        self.report("delivered", outcome.key, outcome.message_id)

    async def complete(self, request, on_text=None):
        if self.mode == "outage":
            raise TimeoutError
        return Completion("Title: Reviewed\nFine.")

    async def chatter(self, key):
        for number in range(4) if self.mode == "deploy" else itertools.count():
            id_ = f"{self.round_number}-{number}"
            text = ("hello", "remind", "bye")[number % 3]
            if (self.mode, key, number) == ("poison", "a", 1):
                text = "poison"
            await self.runtime.tell(key, text, message_id=id_)
            self.report("accepted", key, id_)

    async def run(self):
        async with open_runtime(
            self.settings, responder=self.respond, deliver=self.deliver, model=lambda _: self
        ) as self.runtime:
            if self.mode == "settle":
                while True:
                    await self.runtime.wait_settled()
                    if not any([await self.runtime.timers(key) for key in KEYS]):
                        return await self.runtime.wait_settled()
            async with anyio.create_task_group() as users:
                for key in KEYS:
                    users.start_soon(self.chatter, key)
        return None


def run_host(loop, vault, round_number, mode, kill_after_lines=None):
    """Returns whether it was killed, and the words of each line that it printed."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            logging.disable()
            anyio.run(Host(writing, vault, round_number, mode).run, backend=loop)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    lines = []
    with os.fdopen(reading) as ledger:
        for line in ledger:
            lines.append(tuple(line.split()))
            if len(lines) == kill_after_lines:
                os.kill(pid, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0, lines


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_kills_at_random_points_lose_and_double_nothing(loop, tmp_path):
    chance, ledger, kills = random.Random(loop), [], 0
    modes = itertools.cycle(
        ["plain", "outage", "poison", "plain", "deploy", *["plain"] * 6, "outage"]
    )
    for round_number, mode in enumerate(modes):
        lines = None if mode in ("deploy", "poison") else chance.randint(30, 200)
        killed, printed = run_host(loop, tmp_path, round_number, mode, lines)
        kills, ledger = kills + killed, ledger + printed
        if kills == KILLS_PER_LOOP:
            break
    while killed:
        killed, printed = run_host(loop, tmp_path, 0, "settle")
        ledger += printed

    finished = set()
    for what, *step in ledger:
        assert not (what == "ran" and tuple(step) in finished), f"{step} ran after it had finished"
        if what == "finished":
            finished.add(tuple(step))
    anyio.run(check_journal, Settings(vault=tmp_path), ledger)


async def check_journal(settings, ledger):
    ended, failed = [], []
    async with open_runtime(settings) as runtime:
        assert await runtime.jobs() == []
        for key in KEYS:
            conversations = await runtime.history(key)
            messages = [message for each in conversations for message in each.messages]
            asked = [each for each in messages if each.role != "assistant"]
            answered = [each for each in asked if each.status == "complete"]
            replies = [each.text for each in messages if each.text.startswith("re ")]
            assert replies == [f"re {each.id}" for each in answered]
            assert await runtime.state(key) == dict.fromkeys(["charge", "ship"], len(answered))

            ids = [each.id for each in asked if each.role == "user"]
            assert ids == sorted(set(ids), key=lambda id_: [*map(int, id_.split("-"))])
            assert {line[2] for line in ledger if line[:2] == ("accepted", key)} <= set(ids)
            texts = Counter(each.text for each in messages)
            assert texts["farewell"] == texts["bye"]
            reminders = sorted(each.id for each in answered if each.text == "remind")
            assert sorted(each.timer for each in asked if each.timer) == reminders

            delivered = dict.fromkeys(line[2] for line in ledger if line[:2] == ("delivered", key))
            outcomes = dict.fromkeys(each.id for each in asked)
            assert [id_ for id_ in delivered if id_ in outcomes] == list(outcomes)
            assert len(delivered) == len(outcomes) + texts["farewell"]
            ended += [each.id for each in conversations if each.ended_at]
            failed += [each.text for each in asked if each.status != "complete"]
    assert set(failed) == {"poison"}
    assert sorted(entry_ids(settings)) == sorted(ended)
