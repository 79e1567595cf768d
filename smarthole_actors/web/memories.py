"""The routes for a visitor's own memories in one chat. No request can name another user."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from smarthole_actors.web.api import ApiCall, Body

_FROM_A_CONVERSATION = "conversation "


class _MemoryBody(Body):
    text: str
    name: str | None = None


class _ForgetBody(Body):
    name: str


async def show(call: ApiCall) -> Response:
    key, runtime = call.key(), call.runtime()
    found = await runtime.memories(call.user(), key=key) if runtime.settings.vault else []
    memories = [
        {
            "name": each.name,
            "type": each.type,
            "text": each.text,
            "updated": each.updated,
            "conversation_id": _conversation_in(each.source),
        }
        for each in found
    ]
    return call.reply({"memories": memories})


async def save(call: ApiCall) -> Response:
    key, user, runtime = call.key(), call.user(), call.runtime()
    given = await call.body(_MemoryBody)
    if given.name is not None:
        memory = await runtime.edit_memory(user, given.name, given.text, key=key)
    elif runtime.settings.enable_memories:
        memory = await runtime.remember(user, given.text, key=key)
    else:
        raise HTTPException(409, "Memories are switched off, so none can be added.")
    return call.reply({"name": memory.name})


async def forget(call: ApiCall) -> Response:
    key, name = call.key(), (await call.body(_ForgetBody)).name
    return call.reply({"forgotten": await call.runtime().forget_memory(call.user(), name, key=key)})


def _conversation_in(source: str) -> str | None:
    is_one = source.startswith(_FROM_A_CONVERSATION)
    return source.removeprefix(_FROM_A_CONVERSATION) if is_one else None
