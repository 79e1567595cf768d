import inspect
from collections.abc import Callable
from dataclasses import dataclass

from smarthole_actors.actors.clock import Clock
from smarthole_actors.agent import Agent
from smarthole_actors.conversation.services import random_id
from smarthole_actors.conversation.turn import Responder
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.journal.store import DELIVERY
from smarthole_actors.llm.protocol import ModelFactory
from smarthole_actors.reflection.context import Reflection
from smarthole_actors.reflection.courier import Deliver
from smarthole_actors.reflection.learning import SWITCH_OF_KIND
from smarthole_actors.reflection.retrospection import RETROSPECTION
from smarthole_actors.settings import Settings
from smarthole_actors.storage import Storage, open_storage


@dataclass(frozen=True)
class Blueprint:
    """What a runtime is built from. Only the commands and the test kit set the second half."""

    settings: Settings
    responder: Responder | None = None
    model: ModelFactory | None = None
    reflections: tuple[Reflection, ...] = ()
    deliver: Deliver | None = None

    storage: Callable[[Settings], Storage] = open_storage
    clock: Clock | None = None
    new_conversation_id: Callable[[str], str] = random_id
    setup: str | None = None
    visiting: bool = False
    """Beside a live runtime: take up nothing that was left, and run only the jobs handed over."""

    def __post_init__(self) -> None:
        if not isinstance(self.settings, Settings):
            raise InvalidSettings("The first argument is a Settings: open_runtime(Settings(...)).")
        if self.model is not None and not callable(self.model):
            raise InvalidSettings("model= takes a factory, such as lambda client: MyModel(client).")
        for function in (self.responder, self.deliver, *self.reflections):
            if function is not None and (
                not callable(function) or inspect.isasyncgenfunction(function)
            ):
                raise InvalidSettings(f"{function!r} must be an async function that returns.")
        names = [getattr(reflection, "__name__", "<lambda>") for reflection in self.reflections]
        for name in names:
            if (
                name in ("<lambda>", RETROSPECTION, DELIVERY, *SWITCH_OF_KIND)
                or names.count(name) > 1
            ):
                raise InvalidSettings(
                    f"A reflection cannot be named {name}: its jobs are stored under its name, "
                    "so write it with 'async def' and give it a name of its own."
                )

    def describe_setup(self) -> str | None:
        """What a retrospection is told about the assistant, if that is known."""
        responder = self.responder or Agent()
        return self.setup or (str(responder) if isinstance(responder, Agent) else None)
