"""The real runtime and the reference take the same steps, and must agree after each one."""

from contextlib import suppress
from datetime import timedelta

import hypothesis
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
from smarthole_actors import testing as kit
from smarthole_actors.llm import Request
from tests.hosts import obey
from tests.testing.reference import (
    APPROVAL,
    GRACE,
    IDLE,
    MAILBOX,
    MERGE,
    REMIND,
    SECOND,
    TICK,
    TURN_TIMEOUT,
    Timer,
    World,
)
from tests.testing.stepper import Stepper

KEYS = ("a", "b")
keys = st.sampled_from(KEYS)
# Multiples of 7 s never add up to the turn timeout, where either outcome would be right.
texts = st.sampled_from(
    [
        *("hi", "bye", "fail", "say:x sleep:7", "sleep:7 bye", "sleep:70", "sleep:700", "think"),
        *("remind", "remind sleep:14", "ask", "step sleep:7 ask", "step remind ask sleep:7 fail"),
    ]
)
gaps = st.sampled_from([1, SECOND, MERGE, 7 * SECOND, IDLE, 3 * IDLE]) | st.integers(0, 2 * IDLE)


def span(microseconds):
    return timedelta(microseconds=microseconds)


def plain(ids):
    """The reference does not know the random ids of timers and decisions."""
    return tuple(id_.partition(":")[0] for id_ in ids)


class RuntimeMachine(RuleBasedStateMachine):
    def __init__(self, loop, policy):
        super().__init__()
        self.loop, self.stepper, self.sent = loop, None, 0
        self.world = World(policy, KEYS)
        self.chats = self.world.chats
        self.steps = {key: [] for key in KEYS}
        self.cursors, self.viewed, self.views = {}, {key: [] for key in KEYS}, {}

    async def respond(self, turn):
        async def step():
            self.steps[turn.key].append(turn.messages[0].id)

        words = turn.text.split()
        turn.state["turns"] = turn.state.get("turns", 0) + 1
        if "step" in words:
            await turn.step("step", step)
        if "remind" in words:
            turn.schedule("timer", after=span(REMIND), unless_message=True)
        if "ask" in words and not turn.approvals:
            turn.request_approval("refund")
        if "think" in words:
            await turn.model.complete(Request([]))
        return await obey(turn)

    @initialize(seed=st.integers(0, 2**16))
    def start(self, seed):
        settings = Settings(
            idle_timeout=span(IDLE),
            turn_timeout=span(TURN_TIMEOUT),
            merge_window=span(MERGE),
            approval_timeout=span(APPROVAL),
            shutdown_grace=span(GRACE),
            mailbox_size=MAILBOX,
            on_busy=self.world.policy,
            enable_conversation_retrospection=True,
        )
        # Jobs take no time here, so a crash's only suspects are turns.
        parts = {"model": kit.ScriptedModel(default="Fine."), "deliver": [].append}
        self.stepper = Stepper(self.loop, settings, seed=seed, responder=self.respond, **parts)
        self.run = self.stepper.simulation.run
        self.start_time = self.stepper.simulation.now()
        for key in KEYS:
            self.toggle_view(key)

    def play(self, step):
        self.stepper.do(lambda simulation: simulation.play([step]))

    def has_room(self, key):
        return len(self.chats[key].queue) < MAILBOX // 2

    @rule(key=keys, burst=st.lists(texts, min_size=1, max_size=3), repeat=st.booleans())
    def tell(self, key, burst, repeat):
        async def tell(simulation):
            with suppress(ConversationBusy):
                receipt = await simulation.runtime.tell(key, text, message_id=id_, wait=False)
                return "duplicate" if receipt.duplicate else "accepted"
            return "refused"

        for text in burst if self.has_room(key) else ():
            self.sent += 1
            id_ = f"m{self.sent // 2 if repeat and text is burst[0] else self.sent}"
            assert self.stepper.do(tell) == self.chats[key].tell(id_, text, self.world.now)
            self.world.pass_time()

    @rule(gap=gaps)
    def wait(self, gap):
        self.stepper.do(lambda simulation: simulation.advance(span(gap)))
        self.world.pass_time(gap)

    @precondition(lambda self: any(chat.open for chat in self.chats.values()))
    @rule(
        offset=st.sampled_from([-1, 0, 1, TICK - 1, TICK]),
        then=st.sampled_from(["", "tell", "decide"]),
    )
    def wait_for_a_deadline(self, offset, then):
        wake_at, key = min((chat.wake_at(), key) for key, chat in self.chats.items() if chat.open)
        self.wait(max(0, wake_at - TICK + offset - self.world.now))
        if then == "tell":
            self.tell(key, ["hi"], repeat=False)
        elif then == "decide":
            self.decide(key, approve=True)

    @precondition(lambda self: not any(chat.hand for chat in self.chats.values()))
    @rule(gap=gaps)
    def clock_jumps(self, gap):
        self.avoid_open_order(gap)
        self.stepper.do(lambda simulation: simulation.suspend(span(gap)))
        self.world.now += gap
        self.world.pass_time()

    def avoid_open_order(self, gap):
        """If a timer and an approval both fall due while nothing runs, either may come first."""
        for key, chat in self.chats.items():
            if chat.approval and chat.approval < self.world.now + gap:
                self.set_timer(key, None, "")

    @rule(key=keys)
    def end(self, key):
        if self.has_room(key):
            self.play(kit.End(key))
            self.chats[key].queue.append(self.world.now)
            self.world.pass_time()

    @rule(key=keys)
    def cancel(self, key):
        self.play(kit.Cancel(key))
        self.chats[key].cancel()
        self.world.pass_time()

    @rule(key=keys, id_=st.sampled_from(["n1", "n2", "n3", "n4"]))
    def announce(self, key, id_):
        self.play(kit.Announce(key, "A notice.", id_))
        self.chats[key].announce(id_, self.world.now)
        self.world.pass_time()

    @rule(
        key=keys,
        after=st.sampled_from([None, 3_000_091, 61_000_091]),
        text=st.sampled_from(["", "sleep:7", "sleep:70"]),
    )
    def set_timer(self, key, after, text):
        if after is None:
            self.stepper.do(lambda sim: sim.runtime.unschedule(key, "timer"))
        else:
            self.stepper.do(
                lambda sim: sim.runtime.schedule(key, "timer", after=span(after), text=text)
            )
        self.chats[key].set_timer(after and Timer(self.world.now + after, text, False))

    @rule(key=keys, approve=st.booleans())
    def decide(self, key, approve):
        self.play(kit.Decide(key, approve))
        self.chats[key].decide(approve, self.world.now)
        self.world.pass_time()

    @rule(gap=st.sampled_from([5_000_019, 200_000_019]), of_model=st.booleans())
    def outage(self, gap, of_model):
        self.play((kit.ModelOutage if of_model else kit.DeliveryOutage)(gap / SECOND))
        name = "model_down_until" if of_model else "delivery_down_until"
        setattr(self.world, name, max(self.world.now + gap, getattr(self.world, name)))

    @rule(
        gap=st.just(0) | gaps,
        how=st.sampled_from([["crash"], ["crash"] * 3, ["deploy"], ["deploy"] * 4]),
    )
    def stop_and_start(self, gap, how):
        watched = list(self.views)
        for key in watched:
            self.toggle_view(key)
        for each in how:
            self.avoid_open_order(gap + GRACE)
            self.play((kit.Crash if each == "crash" else kit.Deploy)(gap / SECOND))
            (self.world.crash if each == "crash" else self.world.drain)()
            calls_before = sum(len(chat.runs) for chat in self.chats.values())
            reruns = [call.key for call in self.run.calls[calls_before:] if call.attempt > 1]
            self.world.start(gap, reruns)
        for key in watched:
            self.toggle_view(key)

    @rule(key=keys)
    def poison(self, key):
        """A message that kills the process whenever its turn runs. It must be the one to fail."""
        self.tell(key, ["poison sleep:7"], repeat=False)
        chat = self.chats[key]
        for _ in range(12):
            if not any("poison" in letter.text for letter in chat.unanswered()):
                return
            if chat.began is not None and "poison" in chat.words():
                self.stop_and_start(0, ["crash"])
            else:
                self.wait(self.world.next_change(None) - self.world.now)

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
        async def look(simulation):
            runtime = simulation.runtime
            return {key: (await runtime.state(key), await runtime.timers(key)) for key in KEYS}

        for key, (state, timers) in self.stepper.do(look).items():
            chat, calls = self.chats[key], [call for call in self.run.calls if call.key == key]
            events = [e for e in self.run.events if e.key == key and e.type != "retrospection"]
            assert [self.describe(event) for event in events] == chat.log, self.run.timeline()
            assert [(plain(call.message_ids), call.attempt) for call in calls] == chat.runs
            assert (state.get("turns", 0), self.steps[key]) == (chat.state, chat.steps)
            assert [self.time(each.at) for each in timers] == (
                [chat.timer.due] if chat.timer else []
            )
            owed = [e for e in events if e.type == "turn_failed" or (e.type == "reply" and e.text)]
            delivered = [each for each in self.run.delivered if each.key == key]
            assert delivered == owed[: None if self.world.has_delivered_all() else len(delivered)]
        simulation = self.stepper.simulation
        counts = simulation.runtime.statistics()
        assert self.time(simulation.now()) == self.world.now
        assert counts.open_conversations == sum(chat.open for chat in self.chats.values())
        assert counts.running_turns == len(self.world.running())

    def time(self, at):
        return (at - self.start_time) // span(1)

    def describe(self, event):
        if event.type == "message":
            return ("message", *plain([event.message.id]))
        if event.type == "approval":
            return ("approval", event.state)
        if event.type == "ended":
            return (event.reason, self.time(event.at))
        status = (
            "sent" if getattr(event, "proactive", False) else getattr(event, "status", "failed")
        )
        return (status, plain(event.message_ids), self.time(event.at))

    def teardown(self):
        if self.stepper is not None and self.stepper.finish():
            kit.check_promises(self.run, allow=ValueError)


@pytest.mark.long
@pytest.mark.parametrize("policy", ["queue", "merge", "interrupt", "reject"])
def test_the_runtime_does_what_the_reference_does(loop, policy):
    fewer = hypothesis.settings(max_examples=hypothesis.settings().max_examples // 4)
    run_state_machine_as_test(lambda: RuntimeMachine(loop, policy), settings=fewer)
