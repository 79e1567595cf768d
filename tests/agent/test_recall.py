import json

from smarthole_actors import Agent, open_runtime
from smarthole_actors.agent import vault_tools
from smarthole_actors.llm import Completion, ToolResult
from tests.agent.vault.conftest import asking_for
from tests.support import virtual_time


class Model:
    """Takes a message of JSON for the arguments of get_conversation, and repeats the result."""

    def __init__(self):
        self.chat_requests = []

    async def complete(self, request, on_text=None):
        if not request.tools:
            return Completion("Title: REVIEW title\n\nREVIEW text")
        self.chat_requests.append(request)
        last = request.messages[-1]
        if isinstance(last, ToolResult) or not last.text.startswith("{"):
            return Completion(last.text)
        return asking_for("get_conversation", **json.loads(last.text))


def opened(settings, model):
    return open_runtime(settings, responder=Agent(tools=vault_tools(".")), model=lambda _: model)


async def recall(runtime, key, **arguments):
    (call,) = (await runtime.ask(key, json.dumps(arguments))).tool_calls
    return call.error or json.loads(call.result)


@virtual_time
async def test_a_key_recalls_its_own_ended_conversations_and_no_others(configure):
    async with opened(configure(), Model()) as runtime:
        ids = []
        for key, text, title in [("ann", "One", None), ("ann", "Two", "Tea"), ("bob", "Hi", None)]:
            ids.append((await runtime.ask(key, text, data="HOST DATA")).conversation_id)
            await runtime.end(key, title=title)
        listed = (await recall(runtime, "ann"))["conversations"]
        assert [(each["title"], each["message_count"]) for each in listed] == [
            ("Tea", 2),
            ("One", 2),
        ]
        assert (await recall(runtime, "ann", list_recent=1))["conversations"] == listed[:1]
        one = await recall(runtime, "ann", conversation_id=ids[0])
        assert [(each["role"], each["text"]) for each in one["messages"]] == [
            ("user", "One"),
            ("assistant", "One"),
        ]
        assert "HOST DATA" not in str(one)
        assert "no ended conversation" in await recall(runtime, "ann", conversation_id=ids[2])


@virtual_time
async def test_no_word_of_a_retrospection_reaches_the_model(configure):
    model = Model()
    async with opened(configure(enable_conversation_retrospection=True), model) as runtime:
        first = await runtime.ask("ann", "Add milk")
        await runtime.end("ann")
        await runtime.wait_settled()
        assert (await runtime.history("ann"))[0].title == "REVIEW title"
        await recall(runtime, "ann")
        recalled = await recall(runtime, "ann", conversation_id=first.conversation_id)
    assert recalled["title"] == "Add milk"
    assert "REVIEW" not in repr(model.chat_requests)
