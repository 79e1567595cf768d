import functools

import pytest

from smarthole_actors import InvalidInput, open_runtime
from tests.hosts import obey, transcripts
from tests.support import virtual_time

TOO_DEEP = functools.reduce(lambda inner, _: [inner], range(65), 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"text": ""}, "empty or blank"),
        ({"text": " \r\n\t\u00a0\ufeff \u200b"}, "empty or blank"),
        ({"text": None}, "must be a str, not NoneType"),
        ({"text": b"hello"}, "must be a str, not bytes"),
        ({"text": "x" * (2**20 + 1)}, "limit of 1,048,576 bytes"),
        ({"text": "é" * (2**19 + 1)}, "max_message_bytes"),
        ({"data": "x" * 2**20}, "max_message_bytes"),
        ({"data": {1, 2}}, "data must be JSON"),
        ({"data": float("nan")}, "data must be JSON"),
        ({"data": TOO_DEEP}, "nested more than 64"),
        ({"key": ""}, "key is empty"),
        ({"key": 42}, "key must be a str, not int"),
        ({"key": "\ud800"}, "not valid Unicode"),
        ({"key": "k" * 65_537}, "longer than 65,536"),
        ({"user": ""}, "user is empty"),
        ({"message_id": 7}, "message_id must be a str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@virtual_time
async def test_bad_input_is_refused_with_its_cause(arguments, cause):
    async with open_runtime(responder=obey) as runtime:
        for send in (runtime.ask, runtime.tell):
            with pytest.raises(InvalidInput, match=cause):
                await send(**{"key": "a", "text": "hello", **arguments})
        assert await runtime.history("a") == []


@virtual_time
async def test_odd_but_valid_input_is_kept_as_it_is(configure):
    async with open_runtime(configure(), responder=obey) as runtime:
        for key in ("../../etc", " ", "a\0b", "a\0c", "東京 🙂", "'; DROP TABLE events; --", "007"):
            await runtime.ask(key, f"{key}\r\n\0x", user=key)
            assert await transcripts(runtime, key) == [[f"{key}\r\n\0x", f"re {key}\r\n\0x"]]
        await runtime.ask("edge", "x" * 2**20)
        await runtime.ask("data", data=[TOO_DEEP[0][0], 10**30, 1.0, False])
        assert repr((await runtime.history("data"))[0].messages[0].data) == repr(
            [TOO_DEEP[0][0], 10**30, 1.0, False]
        )
        assert (await runtime.ask("half", "a\ud83db")).text == "re a\ufffdb"


@virtual_time
async def test_record_names_the_roles():
    async with open_runtime() as runtime:
        with pytest.raises(InvalidInput, match="'user', 'assistant' or 'system'"):
            await runtime.record("a", "tool", "result")
