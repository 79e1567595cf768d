"""An SDK can be set up only once in a process, so each case runs this file as a program."""

import json
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import anyio
import pytest

from smarthole_actors import Agent, Settings, Usage, open_runtime
from smarthole_actors.llm import Completion, ToolRequest
from smarthole_actors.telemetry import SHOW_TEXT_VARIABLE
from smarthole_actors.testing import ScriptedModel


async def look_up(word: str) -> str:
    """Look a word up."""
    time.sleep(0.3)  # noqa: ASYNC251
    raise KeyError(word)


async def host(vault, reader):
    from opentelemetry import trace

    settings = Settings(
        vault=vault, shutdown_grace=0, idle_timeout=0.2, enable_conversation_retrospection=True
    )
    async with open_runtime(settings, responder=lambda _: anyio.sleep_forever()) as runtime:
        with trace.get_tracer("host").start_as_current_span("request"):
            await runtime.tell("SECRET key", "SECRET question")
    call = Completion(tool_requests=(ToolRequest("1", "look_up", {"word": "SECRET"}),))
    model = ScriptedModel(call, Completion("SECRET answer", usage=Usage(7, 3)), "SECRET review")
    async with (
        open_runtime(
            settings, responder=Agent(tools=[look_up]), model=model, deliver=lambda _: None
        ) as runtime,
        runtime.view_all() as view,
    ):
        async for event in view:
            if event.type == "retrospection":
                return json.loads(reader.get_metrics_data().to_json())
    return None


async def merging_host(_vault, _reader):
    from opentelemetry import trace

    async def respond(turn):
        if not turn.timer:
            turn.schedule("nudge", after=0)
        else:
            turn.end_conversation()

    async def reflect(_):
        done.set()

    begin, done = trace.get_tracer("host").start_as_current_span, anyio.Event()
    settings = Settings(on_busy="merge", merge_window=0.5)
    async with AsyncExitStack() as stack:
        with begin("start-up"):
            opening = open_runtime(settings, responder=respond, reflections=[reflect])
            runtime = await stack.enter_async_context(opening)

        async def tell(name):
            with begin(name):
                await runtime.tell("a", name)

        async with anyio.create_task_group() as senders:
            for name in ("one", "two"):
                senders.start_soon(tell, name)
        await done.wait()


def main(loop, vault, which="host"):
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider([reader]))
    measured = anyio.run(globals()[which], vault, reader, backend=loop)
    print(
        json.dumps(
            [[json.loads(span.to_json()) for span in exporter.get_finished_spans()], measured]
        )
    )


def run(*arguments, **variables):
    pytest.importorskip("opentelemetry.sdk")
    command = [sys.executable, __file__, *arguments]
    return subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def test_a_trace_goes_on_across_a_restart_and_holds_no_text(loop, tmp_path):
    output = run(loop, tmp_path)
    assert "SECRET" not in output
    spans, measured = json.loads(output)
    last = {span["name"]: span for span in spans}
    trace_id = last["request"]["context"]["trace_id"]
    traced = {span["name"] for span in spans if span["context"]["trace_id"] == trace_id}
    assert traced >= {"wait in mailbox", "invoke_agent", "chat", "execute_tool look_up", "deliver"}
    assert "job retrospection" in last
    turn = last["invoke_agent"]
    assert (
        turn["attributes"]["smarthole.status"],
        turn["attributes"]["gen_ai.usage.input_tokens"],
    ) == ("complete", 7)
    assert last["deliver"]["parent_id"] == turn["context"]["span_id"]
    assert last["execute_tool look_up"]["status"]["status_code"] == "ERROR"

    (scope,) = [
        each
        for each in measured["resource_metrics"][0]["scope_metrics"]
        if each["scope"]["name"] == "smarthole_actors"
    ]
    points = {each["name"]: each["data"]["data_points"] for each in scope["metrics"]}
    assert [point["attributes"]["state"] for point in points["smarthole.jobs"]] == [
        "owed",
        "running",
        "failed",
    ]
    assert points["smarthole.mail"][0]["value"] == 0
    assert [point["sum"] for point in points["gen_ai.client.token.usage"]] == [7, 3]
    assert points["smarthole.deadline.lateness"][0]["count"] == 1
    for blocked in ("smarthole.turn.duration", "smarthole.loop.stall"):
        assert points[blocked][0]["max"] > 0.15


def test_each_sender_reaches_a_merged_turn_and_the_start_up_reaches_none(loop, tmp_path):
    traces = {}
    for span in json.loads(run(loop, tmp_path, "merging_host"))[0]:
        traces.setdefault(span["context"]["trace_id"], []).append(span)
    names = {id_: {span["name"] for span in spans} for id_, spans in traces.items()}
    (merged,) = [span for spans in traces.values() for span in spans if span["links"]]
    last = names.pop(merged["context"]["trace_id"])
    first = names.pop(merged["links"][0]["context"]["trace_id"])
    assert (first & last, first ^ last) == ({"wait in mailbox"}, {"one", "two", "invoke_agent"})
    assert sorted(map(sorted, names.values())) == [
        ["invoke_agent", "wait in mailbox"],
        ["job reflect"],
        ["start-up"],
    ]


def test_text_can_be_switched_on(tmp_path):
    output = run("asyncio", tmp_path, **{SHOW_TEXT_VARIABLE: "true"})
    assert ("SECRET question" in output, "SECRET answer" in output) == (True, True)


if __name__ == "__main__":
    main(*sys.argv[1:])
