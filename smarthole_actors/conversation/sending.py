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
    """One per key while it has something to send, so that an id is checked and used in one go."""

    def __init__(self, conversations: Conversations, key: str) -> None:
        self._conversations = conversations

    async def receive(self, reply: Reply, /) -> Reply:
        self.stop()
        conversations = self._conversations

        def decide(state: State) -> Commit:
            return conversations.lifecycle.send(state, reply, conversations.judged_at(reply.key))

        if (known := await already_sent(conversations, reply)) is not None:
            return known
        commit = cast(Commit, await conversations.apply(reply.key, decide))
        return cast(Reply, commit.events[-1])
