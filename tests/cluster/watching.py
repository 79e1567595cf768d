import functools

import anyio

from smarthole_actors.cluster.reading import read
from smarthole_actors.cluster.wire import Reading


def on_asyncio(test):
    """For what is asked of the workers. The contract tries the caller on both loops."""

    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        anyio.run(functools.partial(test, *args, **kwargs))

    return wrapper


async def settled(cluster, key):
    """The key's events, once its conversation has ended and no reflection is owed."""
    with anyio.fail_after(60):
        while True:
            excerpt = await read(cluster._ingress, key, Reading(after=0))
            if not (excerpt.is_open or excerpt.owed):
                return [stored.event() for stored in excerpt.events]
            await anyio.sleep(0.1)


async def events_until(view, last, count=1, seconds=20):
    """The stored events, up to the `count`th of type `last`."""
    events = []
    with anyio.fail_after(seconds):  # 20 is less than a view waits, which would hide a silent bell.
        async for event in view:
            if event.type not in ("delta", "tool"):
                events.append(event)
            count -= event.type == last
            if not count:
                return events
    raise AssertionError(f"the view ended before a {last}")


def types(events):
    return [event.type for event in events]


def texts(conversation):
    return [message.text for message in conversation.messages]


def most_at_once(begun, over):
    changes = sorted([(each["at"], 1) for each in begun] + [(each["at"], -1) for each in over])
    running = most = 0
    for _, change in changes:
        running += change
        most = max(most, running)
    return most
