"""Answers as validated pydantic objects, asked for with a schema that both providers enforce."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from smarthole_actors.errors import InvalidInput, InvalidModelOutput
from smarthole_actors.llm.protocol import Model, Request
from smarthole_actors.records import Json
from smarthole_actors.text import one_line

Output = TypeVar("Output", bound=BaseModel)
_OBJECT_START = re.compile(r'\{\s*["}]')
_MAX_OBJECT_STARTS = 10_000
_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid")
# One provider or the other refuses these. The model reads them as prose, and pydantic checks them.
_CHECKED_LOCALLY = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern"),
    *("minItems", "maxItems", "uniqueItems"),
    "default",
)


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
    faults = []
    # A model that corrects itself, or quotes the schema first, means its last object.
    for candidate in reversed(list(_json_objects(completion.text)) or [completion.text]):
        try:
            return output_type.model_validate_json(candidate)
        except ValidationError as invalid:
            faults.append(invalid)
    raise InvalidModelOutput(
        f"The model's answer is no valid {wanted} ({_first_problem(faults[0])}). "
        f"It wrote: {one_line(completion.text, 200)!r}"
    ) from faults[0]


def _json_objects(text: str) -> Iterator[str]:
    """Where no schema is enforced, a model puts words or a code fence around its JSON."""
    decoder, end = json.JSONDecoder(), 0
    for start in islice(_OBJECT_START.finditer(text), _MAX_OBJECT_STARTS):
        if start.start() >= end:
            try:
                end = decoder.raw_decode(text, start.start())[1]
            except json.JSONDecodeError as broken:
                end = broken.pos  # An object inside a broken one is no answer.
            except (RecursionError, ValueError):
                return
            else:
                yield text[start.start() : end]


def _first_problem(invalid: ValidationError) -> str:
    problem = invalid.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return f"{place}: {problem['msg']}" if place else problem["msg"]


def strict_schema(output_type: type[BaseModel]) -> dict[str, Json]:
    """Every object closed, every property required, and no references.

    Raises:
        InvalidInput: if the type is recursive, or has a field of no fixed shape.
    """
    schema = output_type.model_json_schema()
    strict = _SchemaRewriter(schema.get("$defs", {})).rewrite(schema, output_type.__name__)
    if strict.get("type") != "object":
        raise _unfit(output_type.__name__, "is no object", "Put the value in a field of a model.")
    return strict


class _SchemaRewriter:
    def __init__(self, definitions: dict[str, Json]) -> None:
        self._definitions = definitions
        self._entered: set[str] = set()

    def rewrite(self, node: Json, path: str) -> dict[str, Json]:
        if "$ref" in node:
            return self._inline(node, path)
        strict = self._shape(node, path)
        notes = [f"{name}: {json.dumps(node[name])}" for name in _CHECKED_LOCALLY if name in node]
        description = node.get("description", "") + (f" ({', '.join(notes)})" if notes else "")
        return strict | ({"description": description.strip()} if description else {})

    def _inline(self, node: Json, path: str) -> dict[str, Json]:
        name = node["$ref"].rpartition("/")[2]
        if name in self._entered:
            raise _unfit(path, "is recursive", "Use a flat list instead.")
        self._entered.add(name)
        beside = {key: value for key, value in node.items() if key != "$ref"}
        strict = self.rewrite(self._definitions[name] | beside, path)
        self._entered.remove(name)
        return strict

    def _shape(self, node: Json, path: str) -> dict[str, Json]:
        if options := node.get("anyOf") or node.get("oneOf"):
            return {"anyOf": [self.rewrite(option, path) for option in options]}
        if "properties" in node:
            fields = node["properties"].items()
            return {
                "type": "object",
                "properties": {
                    name: self.rewrite(field, f"{path}.{name}") for name, field in fields
                },
                "required": list(node["properties"]),
                "additionalProperties": False,
            }
        if node.get("type") == "array":
            items = {"anyOf": node["prefixItems"]} if "prefixItems" in node else node.get("items")
            return {"type": "array", "items": self.rewrite(items or {}, path)}
        return _scalar(node, path)


def _scalar(node: Json, path: str) -> dict[str, Json]:
    strict = {name: node[name] for name in ("type", "enum") if name in node}
    if "const" in node:
        strict["enum"] = [node["const"]]
    if not strict or strict.get("type") == "object":
        raise _unfit(path, "has no fixed shape", "Use a model in place of a dict or Any.")
    if node.get("format") in _FORMATS:
        strict["format"] = node["format"]
    return strict


def _unfit(path: str, problem: str, advice: str) -> InvalidInput:
    return InvalidInput(f"{path} {problem}, so providers cannot hold an answer to it. {advice}")
