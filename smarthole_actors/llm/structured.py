"""Answers as validated pydantic objects."""

from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from smarthole_actors.errors import InvalidModelOutput
from smarthole_actors.llm.protocol import Model, Request
from smarthole_actors.llm.schema import strict_schema
from smarthole_actors.text import one_line

Output = TypeVar("Output", bound=BaseModel)


async def complete_json(model: Model, request: Request, output_type: type[Output]) -> Output:
    """Ask once for an answer in the shape of `output_type`, and validate it.

    Raises:
        InvalidInput: before any call, if providers cannot enforce the type's schema.
        InvalidModelOutput: if the model refuses, runs out of tokens, or gives another shape.
        ModelError: if the call itself fails.
    """
    completion = await model.complete(replace(request, output_schema=strict_schema(output_type)))
    wanted = output_type.__name__
    if completion.stop == "refusal":
        reason = one_line(completion.refusal or "it gave no reason.", 300)
        raise InvalidModelOutput(f"The model refused to write a {wanted}: {reason}")
    if completion.stop == "length":
        raise InvalidModelOutput(
            f"The model ran out of tokens while writing a {wanted}: raise max_output_tokens, "
            "or ask for less."
        )
    try:
        return output_type.model_validate_json(_unfenced(completion.text))
    except ValidationError as invalid:
        raise InvalidModelOutput(
            f"The model's answer is no valid {wanted} ({_first_problem(invalid)}). "
            f"It wrote: {one_line(completion.text, 200)!r}"
        ) from invalid


def _unfenced(text: str) -> str:
    """A server that ignores the schema often lets its model wrap the JSON in a code block."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        return text.strip("`").removeprefix("json")
    return text


def _first_problem(invalid: ValidationError) -> str:
    problem = invalid.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]
