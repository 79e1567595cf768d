"""A pydantic model's JSON schema, in the subset that both providers enforce."""

import json

from pydantic import BaseModel

from smarthole_actors.errors import InvalidInput
from smarthole_actors.records import Json

_FORMATS = ("date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid")
# One provider or the other refuses these. The model reads them as prose, and pydantic checks them.
_CHECKED_LOCALLY = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern"),
    *("minItems", "maxItems", "uniqueItems"),
    "default",
)


def strict_schema(output_type: type[BaseModel]) -> dict[str, Json]:
    """Every object closed, every property required, and no references.

    Raises:
        InvalidInput: if the type is recursive, or has a field of no fixed shape.
    """
    schema = output_type.model_json_schema()
    strict = _Rewriter(schema.get("$defs", {})).rewrite(schema, output_type.__name__)
    if strict.get("type") != "object":
        raise _unfit(output_type.__name__, "is no object", "Put the value in a field of a model.")
    return strict


class _Rewriter:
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
