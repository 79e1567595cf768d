"""The tools with which the agent searches, saves and withdraws the memories of its turn's user.

They keep only what the user wrote in this turn, so no page or tool result can plant a memory.
"""

from smarthole_actors.agent.tools import ToolFunction
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import Json
from smarthole_actors.reflection.memories.editing import MemoryEditor
from smarthole_actors.reflection.memories.folder import MemoryFolder
from smarthole_actors.reflection.memories.memory import verbatim
from smarthole_actors.reflection.memories.scopes import Scope
from smarthole_actors.reflection.memories.search import matching, ranked
from smarthole_actors.reflection.phrases import reminders_in, sentences_around
from smarthole_actors.vault.files import Folder

_FOUND = 10


async def search_memories(turn: Turn, query: str) -> Json:
    """Search what you remember of this user. Gives up to ten names and texts, the best first."""

    def search(vault: Folder) -> Json:
        memories = ranked(MemoryFolder(vault, _scope(turn).path).read().items, query)
        return [{"name": m.name, "memory": m.prompt_lines[1][2:]} for m in memories[:_FOUND]]

    return await turn.read_vault(search)


async def save_memory(turn: Turn, quote: str, standing: bool = False, replaces: str = "") -> str:
    """Remember something lasting that the user says in their latest message.

    quote: their exact words. The sentences that hold them are kept.
    standing: true for an instruction on how to answer from now on.
    replaces: the name of a memory that these words correct. In doubt, leave it out.
    """
    words, scope = _users_words(turn, quote), _scope(turn)
    words = next((each.statement for each in reminders_in(words)), words)
    change = verbatim(
        words, "feedback" if standing else "user", _source(turn), turn.messages[-1].at
    )

    def save(vault: Folder) -> str:
        editor = MemoryEditor(vault, scope.path, scope)
        return editor.save(change, replaces=editor.find(replaces) if replaces else None).name

    return f"Saved as {await turn.change_vault(save)}."


async def withdraw_memory(turn: Turn, name: str, quote: str) -> str:
    """Stop using a memory that the user asks you to forget.

    name: as search_memories gives it.
    quote: the exact words of their latest message that say what to forget.
    """
    words, scope = _users_words(turn, quote), _scope(turn)

    def withdraw(vault: Folder) -> None:
        editor = MemoryEditor(vault, scope.path, scope)
        memory = editor.find(name)
        if not matching([memory], words, 1):
            raise InvalidInput("Those words do not mention it. Ask the user what to forget.")
        editor.withdraw(memory, words, _source(turn), turn.messages[-1].at)

    await turn.change_vault(withdraw)
    return "It is out of use."


MEMORY_TOOLS: tuple[ToolFunction, ...] = (search_memories, save_memory, withdraw_memory)


def _users_words(turn: Turn, quote: str) -> str:
    if turn.timer is not None or (words := sentences_around(quote, turn.text)) is None:
        raise InvalidInput("The quote is not in the user's latest message. Copy their words.")
    return words


def _scope(turn: Turn) -> Scope:
    return Scope.of(turn.settings, turn.key, turn.user)


def _source(turn: Turn) -> str:
    return f"conversation {turn.conversation_id}"
