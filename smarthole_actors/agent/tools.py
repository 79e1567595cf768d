"""Makes a model's tool out of a typed async function."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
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
        given = self.check(arguments)
        return await self._function(**given, **dict.fromkeys(self._turn_parameters, turn))

    def check(self, arguments: Mapping[str, Any]) -> dict[str, object]:
        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as invalid:
            problems = [
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
                for problem in invalid.errors()
            ]
            raise InvalidInput(f"Invalid arguments. {'; '.join(problems)}") from None
        return {field.removeprefix("the_"): value for field, value in checked}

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
    check: Callable[[Mapping[str, Any]], object] | None = None
    needs_approval: bool = False


def with_schema(tool: ToolFunction | ToolWithSchema) -> ToolWithSchema:
    if isinstance(tool, ToolWithSchema):
        return tool
    typed = Tool(tool)
    return ToolWithSchema(typed.spec, typed.call, typed.check)


def needs_approval(tool: ToolFunction | ToolWithSchema) -> ToolWithSchema:
    """The same tool, but `Agent` stops before each call of it, and asks a person.

    The reply then has `approvals`, and `runtime.decide` lets the agent go on.
    """
    return replace(with_schema(tool), needs_approval=True)


async def end_conversation(turn: Turn, reason: str = "") -> str:
    """End this conversation once the user's request is settled and they have nothing more."""
    turn.end_conversation()
    return "The conversation ends after your reply. Close in a sentence."
