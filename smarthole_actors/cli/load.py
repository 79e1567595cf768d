"""A synthetic load of conversations on the real runtime, and what it measured.

Each load runs in a new process, for its choice of loop and a true figure for memory. That process
reads a `Load`, and writes lines of JSON: turns done, and at last a `Measurement` or a `Refusal`.
"""

import importlib.util
import logging
import math
import os
import random
import sys
import threading
import time
from array import array
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import anyio
from pydantic import TypeAdapter

from smarthole_actors.actors.supervisor import open_nursery
from smarthole_actors.agent import Agent
from smarthole_actors.cli.cpu_split import counted_as_responder, sampling_cpu, spender
from smarthole_actors.cli.options import load_code
from smarthole_actors.conversation.turn import Responder, Turn
from smarthole_actors.errors import InvalidSettings, SmartHoleError, TurnFailed
from smarthole_actors.events import Delta, Reply, TurnFailure
from smarthole_actors.journal.tables import News
from smarthole_actors.runtime import Runtime, open_runtime
from smarthole_actors.settings import Settings
from smarthole_actors.testing.model_server import tokens_in

T = TypeVar("T")

_QUESTION = "Could you add oat milk and two lemons to the shopping list? "
_ANSWER = "I have added them to the list, below the bread. " * 4
_PULSE_SECONDS = 0.01
_PULSES_PER_REPORT = 25
_ENDINGS_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Load:
    """Times are in seconds. Each pause lasts from a half to one and a half times `think_time`.

    Without `tokens` there is no model server, and a sleep stands in for the responder.
    """

    conversations: int
    turns: int
    think_time: float
    model_latency: float
    durable: bool
    loop: str
    responder: str | None = None
    tokens: int | None = None
    tokens_per_second: float | None = None

    @property
    def answer_seconds(self) -> float:
        """Until the model's last token."""
        streaming = (self.tokens - 1) / (self.tokens_per_second or math.inf) if self.tokens else 0
        return self.model_latency + streaming

    @property
    def round_seconds(self) -> float:
        return self.think_time + self.answer_seconds

    @property
    def idle_timeout(self) -> float:
        return 2 * self.think_time + 1


@dataclass(frozen=True)
class Measurement:
    """`whole_answers` says that the model's text reached views only with the reply."""

    load: Load
    turns: int
    failed_turns: int
    first_error: str | None
    seconds: float
    turns_per_second: float
    cpu_share: float
    cpu_ms_per_turn: dict[str, float]
    first_text: dict[str, float]
    lag: dict[str, float]
    reply: dict[str, float]
    loop_stalls: dict[str, float]
    deadline_lateness: dict[str, float]
    peak_bytes: int
    whole_answers: bool

    @property
    def latency_ms(self) -> float:
        """What a user notices: the 99th percentile of first text or of lag, whichever is worse."""
        return max(self.first_text.get("p99_ms", 0), self.lag.get("p99_ms", 0))


@dataclass(frozen=True)
class Refusal:
    reason: str
    misuse: bool


Report: TypeAlias = int | Measurement | Refusal
REPORTS: TypeAdapter[Report] = TypeAdapter(Report)
ORDERS = TypeAdapter(tuple[Load, str | None])


def run_on(loop: str, main: Callable[[], Awaitable[T]]) -> T:
    if loop != "uvloop":
        return anyio.run(main, backend=loop)
    if importlib.util.find_spec("uvloop") is None:
        raise InvalidSettings("uvloop is not installed. Install it, or choose another --loop.")
    return anyio.run(main, backend_options={"use_uvloop": True})


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """By nearest rank, in milliseconds. Empty if nothing was measured."""
    if not seconds:
        return {}
    ordered = sorted(seconds)
    ranks = {"p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "max_ms": 1}
    return {name: ordered[math.ceil(len(ordered) * rank) - 1] * 1e3 for name, rank in ranks.items()}


def peak_memory() -> int:
    """The most bytes that this process has held. 0 on Windows, which has no `resource`."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1_024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class _Users:
    """A wait counts from when the message was due, so a loop that is behind cannot hide it."""

    def __init__(self, runtime: Runtime, load: Load) -> None:
        self._runtime, self._load, self._dice = runtime, load, random.Random(0)
        self.first_texts, self.lags, self.replies = array("d"), array("d"), array("d")
        self.errors: list[str] = []
        self.saw_a_stream = False

    async def arrive(self) -> None:
        """Users join over one round, and so hold no task before they are needed."""
        load, began = self._load, anyio.current_time()
        async with open_nursery() as users:
            for number in range(load.conversations):
                due = began + load.round_seconds * number / load.conversations
                if due > anyio.current_time():
                    await anyio.sleep_until(due)
                users.start_soon(self._converse, f"user-{number}", due)

    async def _converse(self, key: str, due: float) -> None:
        spender.set("users")
        take_turn = self._watch if self._load.tokens else self._ask
        for number in range(self._load.turns):
            await anyio.sleep_until(due)
            await take_turn(key, f"{_QUESTION}{key} {number}", due)
            now = anyio.current_time()
            self.replies.append(now - due)
            due = now + self._load.think_time * self._dice.uniform(0.5, 1.5)

    async def _ask(self, key: str, text: str, due: float) -> None:
        if (await self._runtime.ask(key, text)).text != _ANSWER + text:
            raise RuntimeError(f"{key} got a wrong reply")
        self.first_texts.append(anyio.current_time() - due)

    async def _watch(self, key: str, text: str, due: float) -> None:
        """Read the reply through a view, as a chat window does."""
        had_text = had_tokens = False
        async with self._runtime.view(key) as view:
            id_ = (await self._runtime.tell(key, text)).message_id
            async for event in view:
                match event:
                    case TurnFailure() if id_ in event.message_ids:
                        self.errors.append(event.error)
                        return
                    case Reply() if id_ in event.message_ids:
                        if not had_text:
                            self.first_texts.append(anyio.current_time() - due)
                        if not had_tokens:
                            self._note_lag(event.text)
                        return
                    case Delta():
                        if not had_text:
                            self.first_texts.append(anyio.current_time() - due)
                        had_text = True
                        if self._note_lag(event.text):
                            had_tokens = self.saw_a_stream = True

    def _note_lag(self, text: str) -> bool:
        if tokens := tokens_in(text):
            self.lags.append(time.monotonic() - tokens[0].written)
        return bool(tokens)


def _responder_for(load: Load) -> Responder:
    async def sleep(turn: Turn) -> str:
        await anyio.sleep(load.model_latency)
        return _ANSWER + turn.text

    return load_code("--responder", load.responder) or (Agent() if load.tokens else sleep)


async def _warm_up(runtime: Runtime, load: Load) -> None:
    """A first turn pays for imports, and shows at once a responder that cannot work."""
    try:
        await runtime.ask("warm-up", _QUESTION)
    except TurnFailed as failure:
        raise SmartHoleError(f"The first turn failed, on {load.loop}. {failure}") from None
    await runtime.end("warm-up")


async def _journal_thread_cpu(runtime: Runtime) -> float:
    loop_thread = threading.current_thread()
    return await runtime._journal.write(
        lambda _: 0.0 if threading.current_thread() is loop_thread else time.thread_time()
    ).wait()


async def _measure(load: Load, vault: str | None, report: Callable[[Report], None]) -> Measurement:
    def note_endings(news: News) -> None:
        ends = [event.at for event in news.events if event.type == "ended"]
        lateness.extend((runtime._supervisor.now() - at).total_seconds() for at in ends)

    async def take_pulse() -> None:
        spender.set("users")
        while True:
            due = anyio.current_time() + _PULSE_SECONDS
            await anyio.sleep_until(due)
            stalls.append(max(0, anyio.current_time() - due))
            if len(stalls) % _PULSES_PER_REPORT == 0:
                report(len(users.replies))

    stalls, lateness = array("d"), array("d")
    model = "openai:paced" if load.tokens else "offline"
    settings = Settings(vault=vault, idle_timeout=load.idle_timeout, model=model)
    responder = counted_as_responder(_responder_for(load))
    async with open_runtime(settings, responder=responder) as runtime:
        if load.tokens:
            await _warm_up(runtime, load)
        runtime._journal.listeners.append(note_endings)
        users, journal_cpu = _Users(runtime, load), await _journal_thread_cpu(runtime)
        cpu, own_cpu, began = time.process_time(), time.thread_time(), anyio.current_time()
        with sampling_cpu() as split:
            async with open_nursery() as pulse:
                pulse.start_soon(take_pulse)
                await users.arrive()
                pulse.cancel_scope.cancel()
        cpu, own_cpu = time.process_time() - cpu, time.thread_time() - own_cpu
        seconds = anyio.current_time() - began
        journal_cpu = await _journal_thread_cpu(runtime) - journal_cpu
        if split:  # No reflection runs here, so all other threads are the responder's.
            split["runtime"] += journal_cpu
            split["responder"] += max(0, cpu - own_cpu - journal_cpu)
        # Not until all have ended, since a responder may keep its conversations open for days.
        await anyio.sleep(load.idle_timeout)
        with anyio.move_on_after(_ENDINGS_PATIENCE_SECONDS):
            await runtime.wait_settled()
    turns = len(users.replies)
    return Measurement(
        load,
        turns=turns,
        failed_turns=len(users.errors),
        first_error=next(iter(users.errors), None),
        seconds=seconds,
        turns_per_second=turns / seconds,
        cpu_share=cpu / seconds,
        cpu_ms_per_turn={name: spent * 1e3 / turns for name, spent in split.items()},
        first_text=percentiles(users.first_texts),
        lag=percentiles(users.lags),
        reply=percentiles(users.replies),
        loop_stalls=percentiles(stalls),
        deadline_lateness=percentiles(lateness),
        peak_bytes=peak_memory(),
        whole_answers=bool(users.lags) and not users.saw_a_stream,
    )


def main() -> None:
    def report(line: Report) -> None:
        reports.write(REPORTS.dump_json(line) + b"\n")

    load, vault = ORDERS.validate_json(sys.argv[1])
    logging.getLogger("smarthole_actors.conversation").disabled = True  # Failures are counted.
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0) as reports:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What the responder prints is no report.
        try:
            report(run_on(load.loop, lambda: _measure(load, vault, report)))
        except SmartHoleError as error:
            report(Refusal(str(error), misuse=isinstance(error, InvalidSettings)))


if __name__ == "__main__":
    main()
