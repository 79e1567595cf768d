"""Wakes a key's views. It is an object of its own, since the key's is busy during a turn."""

from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.durable import send, virtual_object
from smarthole_actors.cluster.wire import LONGEST_WAIT_SECONDS, NOTIFIER, Nothing, Place, Target

_STATE = "bell"


class _Listener(BaseModel):
    awakeable: str
    position: int


class _Notifier(BaseModel):
    position: int = 0
    listeners: list[_Listener] = []


def notifier_service() -> restate.VirtualObject:
    notifier = virtual_object(NOTIFIER)
    # A wait that has gone quiet is suspended, and then holds nothing on a worker.
    notifier.handler(kind="shared", inactivity_timeout=timedelta(seconds=2))(wait)
    notifier.handler(ingress_private=True)(ring)
    notifier.handler(ingress_private=True)(listen)
    notifier.handler(ingress_private=True)(leave)
    return notifier


async def wait(ctx: restate.ObjectSharedContext, place: Place) -> Nothing:
    """Return once there is an event behind this place, or the longest wait is over."""
    if (await _load(ctx)).position <= place.position:
        awakeable, rung = ctx.awakeable(type_hint=Nothing)
        listener = _Listener(awakeable=awakeable, position=place.position)
        send(ctx, Target(NOTIFIER, ctx.key(), "listen"), listener)
        timeout = ctx.sleep(timedelta(seconds=LONGEST_WAIT_SECONDS))
        if (await restate.select(rung=rung, timeout=timeout))[0] == "timeout":
            send(ctx, Target(NOTIFIER, ctx.key(), "leave"), listener)
    return Nothing()


async def ring(ctx: restate.ObjectContext, place: Place) -> None:
    notifier = await _load(ctx)
    notifier.position = max(notifier.position, place.position)
    _wake_and_save(ctx, notifier)


async def listen(ctx: restate.ObjectContext, listener: _Listener) -> None:
    notifier = await _load(ctx)
    notifier.listeners.append(listener)
    _wake_and_save(ctx, notifier)


async def leave(ctx: restate.ObjectContext, listener: _Listener) -> None:
    notifier = await _load(ctx)
    notifier.listeners = [each for each in notifier.listeners if each != listener]
    ctx.set(_STATE, notifier)


async def _load(ctx: restate.ObjectContext | restate.ObjectSharedContext) -> _Notifier:
    return await ctx.get(_STATE, type_hint=_Notifier) or _Notifier()


def _wake_and_save(ctx: restate.ObjectContext, notifier: _Notifier) -> None:
    for each in notifier.listeners:
        if each.position < notifier.position:
            ctx.resolve_awakeable(each.awakeable, {})
    notifier.listeners = [each for each in notifier.listeners if each.position >= notifier.position]
    ctx.set(_STATE, notifier)
