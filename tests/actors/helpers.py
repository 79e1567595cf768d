from smarthole_actors.actors import Actor


class Runner(Actor):
    """Runs each message, an async function of the actor, so that a test reads top to bottom."""

    def __init__(self, key):
        self.key = key
        self.seen = []

    async def receive(self, message):
        return await message(self)


def note(value):
    async def handler(actor):
        actor.seen.append(value)
        return list(actor.seen)

    return handler


def hold(gate):
    async def handler(actor):
        await gate.wait()

    return handler


async def crash(actor):
    raise ValueError("boom")
