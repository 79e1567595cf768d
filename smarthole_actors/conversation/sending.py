"""`send`, by which the assistant speaks first. It has its own actor, to wait for no turn."""

from typing import cast

from smarthole_actors.actors import Actor
from smarthole_actors.conversation.conversations import Conversations
from smarthole_actors.conversation.lifecycle import State
from smarthole_actors.events import Reply
from smarthole_actors.journal.commit import Commit
from smarthole_actors.journal.store import sent_id


async def already_sent(conversations: Conversations, reply: Reply) -> Reply | None:
    reference = (reply.key, sent_id(reply.message_id))
    known = await conversations.journal.outcome(reference, reply.at)
    return None if known is None else known if isinstance(known, Reply) else reply


class SendingActor(Actor[Reply, Reply]):
    """One per key while it has something to send, which keeps them in order."""

    def __init__(self, conversations: Conversations, key: str) -> None:
        self._conversations = conversations

    async def receive(self, reply: Reply, /) -> Reply:
        self.stop()
        conversations = self._conversations
        known: Reply | None = None

        async def look() -> None:
            nonlocal known
            known = await already_sent(conversations, reply)

        def decide(state: State) -> Commit | None:
            at = conversations.judged_at(reply.key)
            return None if known else conversations.lifecycle.send(state, reply, at)

        commit = await conversations.apply(reply.key, decide, look_first=look)
        return cast(Reply, commit.events[-1] if commit else known)
