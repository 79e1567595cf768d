"""Makes a model's tool out of a typed async function."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import InvalidInput, InvalidSettings
from smarthole_actors.llm.protocol import ToolSpec

ToolFunction: TypeAlias = Callable[..., Awaitable[object]]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    def __init__(self, function: ToolFunction) -> None:
        name = getattr(function, "__name__", "")
        if not inspect.iscoroutinefunction(function) or not _NAME.fullmatch(name):
            raise InvalidSettings(
                f"{function!r} cannot be a tool. Write it with 'async def', and name it with up "
                "to 64 ASCII letters, digits and underscores."
            )
        self._function = function
        self._turn_parameters: list[str] = []
        try:
            self._arguments = create_model(
                name, __config__=ConfigDict(extra="forbid"), **self._fields(name)
            )
            schema = self._arguments.model_json_schema()
        except (NameError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0]
            raise InvalidSettings(
                f"The types of tool {name} have no JSON form: {reason}"
            ) from error
        self.spec = ToolSpec(name, inspect.getdoc(function) or name, schema)

    async def call(self, arguments: Mapping[str, Any], turn: Turn) -> object:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as invalid:
            problems = [
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
                for problem in invalid.errors()
            ]
            raise InvalidInput(f"Invalid arguments. {'; '.join(problems)}") from None
        given = {field.removeprefix("the_"): value for field, value in checked}
        return await self._function(**given, **dict.fromkeys(self._turn_parameters, turn))

    def _fields(self, tool: str) -> dict[str, Any]:
        hints = get_type_hints(self._function, localns={"Turn": Turn}, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if name not in hints or not by_name:
                raise InvalidSettings(
                    f"Parameter {name} of tool {tool} needs a type, and must be passable by name."
                )
            if hints[name] is Turn:
                self._turn_parameters.append(name)
            else:
                default = ... if parameter.default is parameter.empty else parameter.default
                # Under an alias, so that a parameter may be called `json`, `schema` or `_id`.
                fields[f"the_{name}"] = (Annotated[hints[name], Field(alias=name)], default)
        return fields


@dataclass(frozen=True)
class ToolWithSchema:
    """A tool that brings its own schema, and checks its own arguments."""

    spec: ToolSpec
    call: Callable[[Mapping[str, Any], Turn], Awaitable[object]]


async def end_conversation(turn: Turn, reason: str = "") -> str:
    """End this conversation once the user's request is settled and they have nothing more."""
    turn.end_conversation()
    return "The conversation ends after your reply. Close in a sentence."
