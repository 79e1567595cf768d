from dataclasses import replace


def brief(schema):
    """Exactly one item, of short texts: a tiny model gives none, or rambles for minutes."""
    if not isinstance(schema, dict):
        return schema
    limits = {"array": {"minItems": 1, "maxItems": 1}, "string": {"maxLength": 30}}
    inner = {
        name: [brief(each) for each in value] if name == "anyOf" else brief(value)
        for name, value in schema.items()
    }
    return inner if "enum" in schema else inner | limits.get(str(schema.get("type")), {})


class Brief:
    def __init__(self, model):
        self._model = model

    async def complete(self, request, on_text=None):
        return await self._model.complete(
            replace(request, output_schema=brief(request.output_schema))
        )
