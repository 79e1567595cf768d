from dataclasses import replace


def brief(schema):
    """Exactly one item, of short texts: a tiny model gives none, or rambles for minutes."""
    if not isinstance(schema, dict):
        return schema
    limits = {"array": {"minItems": 1, "maxItems": 1}, "string": {"maxLength": 8}}
    inner = {
        name: [brief(each) for each in value] if name == "anyOf" else brief(value)
        for name, value in schema.items()
    }
    return inner if "enum" in schema else inner | limits.get(str(schema.get("type")), {})


class Brief:
    """Time goes by the token, and a tiny model heeds the schema but not the instructions."""

    def __init__(self, model):
        self._model = model

    async def complete(self, request, on_text=None):
        task, schema = request.system.partition(". ")[0], brief(request.output_schema)
        return await self._model.complete(replace(request, system=task, output_schema=schema))
