"""The real runtime and the reference take the same steps, and must agree after each one."""

from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from smarthole_actors import ConversationBusy, Settings
from smarthole_actors.testing import Cancel, Delayed, End, ScriptedModel, check_promises
from tests.hosts import obey
from tests.testing.reference import IDLE, MAILBOX, MERGE, SECOND, TICK, TURN_TIMEOUT, Chat
from tests.testing.stepper import Stepper

KEYS = ("a", "b")
keys = st.sampled_from(KEYS)
# Multiples of 7 s never add up to the turn timeout, where either outcome would be right.
texts = st.sampled_from(
    ["hi", "bye", "fail", "say:x sleep:7", "sleep:7 bye", "sleep:7 fail", "sleep:70", "sleep:700"]
)
gaps = st.sampled_from([1, SECOND, MERGE, 7 * SECOND, IDLE, 3 * IDLE]) | st.integers(0, 2 * IDLE)


class RuntimeMachine(RuleBasedStateMachine):
    def __init__(self, loop, policy):
        super().__init__()
        self.loop, self.policy, self.stepper = loop, policy, None
        self.chats = {key: Chat(policy) for key in KEYS}
        self.now, self.sent = 0, 0
        self.cursors, self.viewed, self.views = {}, {key: [] for key in KEYS}, {}

    @initialize(seed=st.integers(0, 2**16))
    def start(self, seed):
        settings = Settings(
            idle_timeout=IDLE / SECOND,
            turn_timeout=TURN_TIMEOUT / SECOND,
            merge_window=MERGE / SECOND,
            mailbox_size=MAILBOX,
            on_busy=self.policy,
            enable_conversation_retrospection=True,
        )
        model = ScriptedModel(default=Delayed(3, "Fine."))
        self.stepper = Stepper(
            self.loop, seed, settings, responder=obey, model=model, deliver=[].append
        )
        self.run = self.stepper.simulation.run
        self.start_time = self.stepper.simulation.now()
        for key in KEYS:
            self.toggle_view(key)

    def pass_time(self, gap=0):
        for chat in self.chats.values():
            chat.pass_time(self.now, self.now + gap)
        self.now += gap

    @rule(key=keys, burst=st.lists(texts, min_size=1, max_size=3), repeat=st.booleans())
    def send(self, key, burst, repeat):
        async def tell(simulation):
            with suppress(ConversationBusy):
                receipt = await simulation.runtime.tell(key, text, message_id=id_, wait=False)
                return "duplicate" if receipt.duplicate else "accepted"
            return "refused"

        for text in burst[: MAILBOX // 2 - len(self.chats[key].unanswered())]:
            self.sent += 1
            id_ = f"m{self.sent // 2 if repeat and text is burst[0] else self.sent}"
            assert self.stepper.do(tell) == self.chats[key].send(id_, text, self.now)
            self.pass_time()

    @rule(gap=gaps)
    def wait(self, gap):
        self.stepper.do(lambda simulation: simulation.advance(timedelta(microseconds=gap)))
        self.pass_time(gap)

    @precondition(lambda self: any(chat.deadline for chat in self.chats.values()))
    @rule(offset=st.sampled_from([-1, 0, 1, TICK - 1, TICK]), then_send=st.booleans())
    def wait_for_a_deadline(self, offset, then_send):
        deadline, key = min(
            (chat.deadline, key) for key, chat in self.chats.items() if chat.deadline
        )
        self.wait(max(0, deadline + offset - self.now))
        if then_send:
            self.send(key, ["hi"], repeat=False)

    @precondition(lambda self: not any(chat.hand for chat in self.chats.values()))
    @rule(gap=gaps)
    def clock_jumps(self, gap):
        self.stepper.do(lambda simulation: simulation.suspend(timedelta(microseconds=gap)))
        self.now += gap
        self.pass_time()

    @rule(key=keys)
    def end(self, key):
        if len(self.chats[key].queue) < MAILBOX // 2:
            self.stepper.do(lambda simulation: simulation.play([End(key)]))
            self.chats[key].queue.append(self.now)
            self.pass_time()

    @rule(key=keys)
    def cancel(self, key):
        self.stepper.do(lambda simulation: simulation.play([Cancel(key)]))
        self.chats[key].cancel()
        self.pass_time()

    @rule(gap=st.just(0) | gaps, times=st.sampled_from([1, 1, 3]))
    def crash(self, gap, times):
        watched = list(self.views)
        for key in watched:
            self.toggle_view(key)
        for _ in range(times):
            self.stepper.do(lambda sim: sim.crash(down_for=timedelta(microseconds=gap)))
            self.now += gap
            for chat in self.chats.values():
                chat.crash()
            self.pass_time()
        for key in watched:
            self.toggle_view(key)

    @rule(key=keys)
    def toggle_view(self, key):
        async def toggle(simulation):
            if view := self.views.pop(key, None):
                view.close()
                self.viewed[key] += [event async for event in view if event.type != "delta"]
                self.cursors[key] = view.cursor
            else:
                view = simulation.runtime.view(key, after=self.cursors.get(key))
                self.views[key] = await view.__aenter__()

        closing = key in self.views
        self.stepper.do(toggle)
        if closing:
            assert self.viewed[key] == [event for event in self.run.events if event.key == key]

    @invariant()
    def agrees_with_the_reference(self):
        for key, chat in self.chats.items():
            events = [e for e in self.run.events if e.key == key and e.type != "retrospection"]
            assert [self.describe(event) for event in events] == chat.log
            assert [(c.message_ids, c.attempt) for c in self.run.calls if c.key == key] == chat.runs
        counts = self.stepper.simulation.runtime.statistics()
        assert counts.open_conversations == sum(chat.open for chat in self.chats.values())
        assert counts.running_turns == sum(c.began is not None for c in self.chats.values())

    def describe(self, event):
        at = (event.at - self.start_time) // timedelta(microseconds=1)
        if event.type == "message":
            return ("message", event.message.id)
        if event.type == "ended":
            return (event.reason, at)
        return (getattr(event, "status", "failed"), event.message_ids, at)

    def teardown(self):
        if self.stepper is not None and self.stepper.finish():
            check_promises(self.run)


@pytest.mark.long
@pytest.mark.parametrize("policy", ["queue", "merge", "interrupt", "reject"])
def test_the_runtime_does_what_the_reference_does(loop, policy):
    run_state_machine_as_test(lambda: RuntimeMachine(loop, policy))
