"""Finds the key of a conversation for `rate`, and a user's conversations for `forget`.

A trace without a conversation stands for a user's first message to a key, which is about to be
stored.
"""

from datetime import datetime, timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.durable import send, virtual_object
from smarthole_actors.cluster.wire import INDEX, Nothing, Target, Traces, address_of
from smarthole_actors.journal.retention import Trace

_CUTOFF = "cutoff"
_CUTOFF_KEPT = timedelta(days=7)


class Cutoff(BaseModel):
    """When the user was forgotten."""

    at: datetime


class Arrival(BaseModel):
    key: str
    at: datetime


class Admission(BaseModel):
    admitted: bool


class Purge(BaseModel):
    conversation_ids: list[str]


class _Entry(BaseModel):
    """An `erased` one is left only until the vault has been cleaned."""

    trace: Trace
    erased: bool = False


def of_user(user: str, handler: str) -> Target:
    """Also has all conversations of the key with that name. They outlast retention."""
    return Target(INDEX, f"user-{address_of(user)}", handler)


def of_conversation(conversation_id: str, handler: str) -> Target:
    return Target(INDEX, f"conversation-{address_of(conversation_id)}", handler)


def index_service() -> restate.VirtualObject:
    index = virtual_object(INDEX, ingress_private=True, enable_lazy_state=True)
    for handler in (add, find, remove, admit, withdraw, lift_cutoff, mark_erased, purge):
        index.handler()(handler)
    return index


async def add(ctx: restate.ObjectContext, added: Traces) -> Nothing:
    for trace in added.traces:
        ctx.set(_name(trace), _Entry(trace=trace))
    return Nothing()


async def find(ctx: restate.ObjectContext, _: Nothing) -> Traces:
    return Traces(traces=[entry.trace for entry in await _entries(ctx)])


async def remove(ctx: restate.ObjectContext, removed: Traces) -> Nothing:
    for trace in removed.traces:
        ctx.clear(_name(trace))
    return Nothing()


async def admit(ctx: restate.ObjectContext, arrival: Arrival) -> Admission:
    """A first message either comes before `withdraw`, which then finds its key, or meets it."""
    cutoff = await ctx.get(_CUTOFF, type_hint=Cutoff)
    if admitted := cutoff is None or arrival.at > cutoff.at:
        await add(ctx, Traces(traces=[Trace(arrival.key, "")]))
    return Admission(admitted=admitted)


async def withdraw(ctx: restate.ObjectContext, cutoff: Cutoff) -> Traces:
    """Admit none of the user's mail that still waits. Returns where they have been."""
    ctx.set(_CUTOFF, cutoff)
    send(ctx, Target(INDEX, ctx.key(), "lift_cutoff"), cutoff, _CUTOFF_KEPT)
    return await find(ctx, Nothing())


async def lift_cutoff(ctx: restate.ObjectContext, cutoff: Cutoff) -> None:
    if await ctx.get(_CUTOFF, type_hint=Cutoff) == cutoff:
        ctx.clear(_CUTOFF)


async def mark_erased(ctx: restate.ObjectContext, erased: Traces) -> Nothing:
    """If the user writes there again, `add` undoes this, so that `purge` keeps the trace."""
    for trace in erased.traces:
        ctx.set(_name(trace), _Entry(trace=trace, erased=True))
    return Nothing()


async def purge(ctx: restate.ObjectContext, unlearned: Purge) -> Nothing:
    done = set(unlearned.conversation_ids)
    for entry in await _entries(ctx):
        if entry.erased and entry.trace.conversation_id in done:
            ctx.clear(_name(entry.trace))
    return Nothing()


async def _entries(ctx: restate.ObjectContext) -> list[_Entry]:
    names = [name for name in await ctx.state_keys() if name != _CUTOFF]
    asked = [ctx.get(name, type_hint=_Entry) for name in names]
    return [entry for pending in asked if (entry := await pending) is not None]


def _name(trace: Trace) -> str:
    return trace.conversation_id or f"key {address_of(trace.key)}"
