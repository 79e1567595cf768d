"""Wakes a key's views. It is an object of its own, since the key's is busy during a turn."""

from datetime import timedelta

import restate
from pydantic import BaseModel

from smarthole_actors.cluster.durable import send, virtual_object
from smarthole_actors.cluster.wire import BELL, LONGEST_WAIT_SECONDS, Nothing, Place, Target

_STATE = "bell"


class _Listener(BaseModel):
    awakeable: str
    position: int


class _Bell(BaseModel):
    position: int = 0
    listeners: list[_Listener] = []


def bell_service() -> restate.VirtualObject:
    bell = virtual_object(BELL)
    # A wait that has gone quiet is suspended, and then holds nothing on a worker.
    bell.handler(kind="shared", inactivity_timeout=timedelta(seconds=2))(wait)
    bell.handler(ingress_private=True)(ring)
    bell.handler(ingress_private=True)(listen)
    bell.handler(ingress_private=True)(leave)
    return bell


async def wait(ctx: restate.ObjectSharedContext, place: Place) -> Nothing:
    """Return once there is an event behind this place, or the longest wait is over."""
    if (await _load(ctx)).position <= place.position:
        awakeable, rung = ctx.awakeable(type_hint=Nothing)
        listener = _Listener(awakeable=awakeable, position=place.position)
        send(ctx, Target(BELL, ctx.key(), "listen"), listener)
        timeout = ctx.sleep(timedelta(seconds=LONGEST_WAIT_SECONDS))
        if (await restate.select(rung=rung, timeout=timeout))[0] == "timeout":
            send(ctx, Target(BELL, ctx.key(), "leave"), listener)
    return Nothing()


async def ring(ctx: restate.ObjectContext, place: Place) -> None:
    bell = await _load(ctx)
    bell.position = max(bell.position, place.position)
    _wake_and_save(ctx, bell)


async def listen(ctx: restate.ObjectContext, listener: _Listener) -> None:
    bell = await _load(ctx)
    bell.listeners.append(listener)
    _wake_and_save(ctx, bell)


async def leave(ctx: restate.ObjectContext, listener: _Listener) -> None:
    bell = await _load(ctx)
    bell.listeners = [each for each in bell.listeners if each != listener]
    ctx.set(_STATE, bell)


async def _load(ctx: restate.ObjectContext | restate.ObjectSharedContext) -> _Bell:
    return await ctx.get(_STATE, type_hint=_Bell) or _Bell()


def _wake_and_save(ctx: restate.ObjectContext, bell: _Bell) -> None:
    for each in bell.listeners:
        if each.position < bell.position:
            ctx.resolve_awakeable(each.awakeable, {})
    bell.listeners = [each for each in bell.listeners if each.position >= bell.position]
    ctx.set(_STATE, bell)
