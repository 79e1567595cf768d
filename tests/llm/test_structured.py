import enum
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, RootModel, create_model

from smarthole_actors.errors import InvalidInput, InvalidModelOutput
from smarthole_actors.llm import complete_json
from smarthole_actors.llm.structured import strict_schema
from tests.llm.mock import HELLO, Mock, each_provider
from tests.llm.streams import message_item, response, sse, stream
from tests.llm.wire_rules import CHECK_REQUEST, check_strict_schema
from tests.support import virtual_time


class Score(BaseModel):
    value: int = Field(ge=1, le=5)


class Tree(BaseModel):
    children: list["Tree"]


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Everything(BaseModel):
    title: str = Field(max_length=9, pattern="^a")
    default: Score = Field(description="Beside a reference.")
    properties: list[Score] = Field(default_factory=list, max_length=3)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    size: enum.Enum("Size", {"small": "s", "large": "l"})
    pair: tuple[int, str]
    day: date | None = None


def test_a_schema_is_rewritten_for_strict_mode():
    schema = strict_schema(Everything)
    check_strict_schema(schema)
    assert list(schema["properties"]) == list(Everything.model_fields)
    nested = schema["properties"]["default"]
    assert nested["description"] == "Beside a reference."
    assert nested["properties"]["value"]["description"] == "(minimum: 1, maximum: 5)"


@pytest.mark.parametrize(
    ("output_type", "words"),
    [
        (Tree, "Tree.children is recursive"),
        (RootModel[list[int]], "is no object"),
        (create_model("Loose", extra=(dict[str, int], ...)), "Loose.extra has no fixed shape"),
        (create_model("Loose", extra=(list[Any], ...)), "Loose.extra has no fixed shape"),
    ],
)
def test_a_type_that_cannot_be_enforced_is_refused(output_type, words):
    with pytest.raises(InvalidInput, match=words):
        strict_schema(output_type)


@each_provider
@pytest.mark.parametrize("text", ['{"value": 4}', '```json\n{"value": 4}\n```\n'])
@virtual_time
async def test_an_answer_becomes_an_instance(provider, text):
    mock = Mock(provider, stream(provider, text))
    assert await complete_json(mock.model, HELLO, Score) == Score(value=4)
    assert mock.body.keys() & {"output_config", "response_format"}
    CHECK_REQUEST[provider](mock.body)


@each_provider
@pytest.mark.parametrize("base_url", [None, "http://localhost"])
@virtual_time
async def test_only_a_compatible_server_gets_the_schema_in_its_prompt(provider, base_url):
    answer = stream(provider, '{"value": 4}')
    if (provider, base_url) == ("openai", None):
        answer = sse(*response(message_item('{"value": 4}')))
    mock = Mock(provider, answer, base_url=base_url)
    await complete_json(mock.model, HELLO, Score)
    assert (b"follows this schema" in mock.requests[0].content) == bool(base_url)


@each_provider
@pytest.mark.parametrize(
    ("text", "stop", "words"),
    [
        ("", "refusal", "refused"),
        ('{"value": 4}', "length", "max_output_tokens"),
        ("Four!", "end", "Invalid JSON.*'Four!'"),
        ('{"value": 9}', "end", "value: .*less than or equal to 5"),
    ],
)
@virtual_time
async def test_a_bad_answer_is_not_asked_for_again(provider, text, stop, words):
    mock = Mock(provider, stream(provider, text, stop=stop))
    with pytest.raises(InvalidModelOutput, match=words):
        await complete_json(mock.model, HELLO, Score)
    assert len(mock.requests) == 1
