"""Finds the key of a conversation for `rate`, and a user's conversations for `forget`."""

import restate

from smarthole_actors.cluster.durable import virtual_object
from smarthole_actors.cluster.wire import INDEX, Nothing, Target, Traces, address_of
from smarthole_actors.journal.retention import Trace


def of_user(user: str, handler: str) -> Target:
    """Also has all conversations of the key with that name. They outlast retention."""
    return Target(INDEX, f"user-{address_of(user)}", handler)


def of_conversation(conversation_id: str, handler: str) -> Target:
    return Target(INDEX, f"conversation-{address_of(conversation_id)}", handler)


def index_service() -> restate.VirtualObject:
    index = virtual_object(INDEX, ingress_private=True, enable_lazy_state=True)
    for handler in (add, find, remove):
        index.handler()(handler)
    return index


async def add(ctx: restate.ObjectContext, added: Traces) -> Nothing:
    for trace in added.traces:
        ctx.set(trace.conversation_id, trace.key)
    return Nothing()


async def find(ctx: restate.ObjectContext, _: Nothing) -> Traces:
    asked = {id_: ctx.get(id_, type_hint=str) for id_ in await ctx.state_keys()}
    return Traces(traces=[Trace(await key or "", id_) for id_, key in asked.items()])


async def remove(ctx: restate.ObjectContext, removed: Traces) -> Nothing:
    for trace in removed.traces:
        ctx.clear(trace.conversation_id)
    return Nothing()
