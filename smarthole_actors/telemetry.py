"""Spans and metrics, through the OpenTelemetry API. Without an SDK, each call returns at once."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from smarthole_actors.records import Message, Statistics, Usage

SHOW_TEXT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_LOOK_AGAIN_SECONDS = 1.0
_SECONDS = [0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
_NO_SPAN = nullcontext()
_W3C = TraceContextTextMapPropagator()

_tracer = trace.get_tracer("smarthole_actors")
_meter = metrics.get_meter("smarthole_actors")
_in_tool: ContextVar[bool] = ContextVar("in_tool", default=False)
_watched: list[Callable[[], Statistics]] = []


def _histogram(name: str, description: str) -> metrics.Histogram:
    return _meter.create_histogram(
        name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS
    )


TURN_TIME = _histogram("smarthole.turn.duration", "How long a responder ran.")
LATENESS = _histogram("smarthole.deadline.lateness", "How late a deadline or a timer fired.")
LOOP_STALL = _histogram("smarthole.loop.stall", "How long the event loop kept a task waiting.")
_TOKENS = _meter.create_histogram(
    "gen_ai.client.token.usage",
    "{token}",
    "Tokens of a model call.",
    explicit_bucket_boundaries_advisory=[4**power for power in range(14)],
)


class _Sdk:
    """Whether the host has set one up, which it may do at any time, and cannot undo."""

    traces = measures = False
    _looked_at = -_LOOK_AGAIN_SECONDS

    def look(self, *, now: bool = False) -> "_Sdk":
        if now or time.monotonic() - self._looked_at > _LOOK_AGAIN_SECONDS:
            self._looked_at = time.monotonic()
            # The API's own providers, which record nothing, are all defined within it.
            providers = trace.get_tracer_provider(), metrics.get_meter_provider()
            self.traces, self.measures = (
                not type(each).__module__.startswith(
                    ("opentelemetry.trace", "opentelemetry.metrics")
                )
                for each in providers
            )
        return self


sdk = _Sdk()


def traceparent() -> str | None:
    """The caller's place in its trace, in the W3C's form, to be stored with a message."""
    if not sdk.look().traces:
        return None
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier.get("traceparent")


def span(
    name: str, attributes: Mapping[str, Any], *, kind: SpanKind = SpanKind.INTERNAL
) -> AbstractContextManager[Span | None]:
    """A child of the current span, which takes its place for the block."""
    return _span(name, attributes, kind=kind) if sdk.traces else _NO_SPAN


def span_from(
    parent: str | None, name: str, attributes: Mapping[str, Any]
) -> AbstractContextManager[Span | None]:
    """It goes on from a `traceparent`, or else begins a trace.

    The current span is no parent for it: that is the one in which the runtime was opened.
    """
    return _span(name, attributes, _context_of(parent)) if sdk.traces else _NO_SPAN


@contextmanager
def turn_span(
    messages: Sequence[Message], now: datetime, attributes: Mapping[str, Any]
) -> Iterator[Span | None]:
    """It goes on from the last message's sender, and links to those of the merged ones."""
    if not sdk.traces:
        yield None
        return
    *merged, sender = (_context_of(message.traceparent) for message in messages)
    links = [Link(trace.get_current_span(each).get_span_context()) for each in merged if each]
    end = time.time_ns()  # `now` is the runtime's time, which may not be the system's.
    with _span("invoke_agent", attributes, sender, links=links) as active:
        for message, context in zip(messages, (*merged, sender), strict=True):
            start = end - max(0, round((now - message.at).total_seconds() * 1e9))
            # With no sender it goes under the turn, or it would be a trace by itself.
            _tracer.start_span("wait in mailbox", context or None, start_time=start).end(end)
        yield active


@contextmanager
def tool_span(name: str, call_id: str | None = None) -> Iterator[None]:
    """Around a tool's work and its `record_tool_call`, which otherwise makes an empty span."""
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    token = _in_tool.set(True)
    try:
        with span(f"execute_tool {name}", attributes | {"gen_ai.tool.call.id": call_id}):
            yield
    finally:
        _in_tool.reset(token)


def note_tool_call(name: str, call_id: str | None, *, failed: bool) -> None:
    if sdk.traces:
        with _NO_SPAN if _in_tool.get() else tool_span(name, call_id):
            if failed:
                mark_failed(trace.get_current_span(), "tool_error")


def note_usage(active: Span | None, usage: Usage, attributes: Mapping[str, Any]) -> None:
    for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
        if active is not None:
            active.set_attribute(f"gen_ai.usage.{kind}_tokens", tokens)
        if sdk.measures and attributes:
            _TOKENS.record(tokens, _given(attributes) | {"gen_ai.token.type": kind})


def mark_failed(active: Span, error_type: str) -> None:
    """By its type alone, since an error's words may quote a message."""
    active.set_attribute("error.type", error_type)
    active.set_status(StatusCode.ERROR)


def shows_text() -> bool:
    return os.environ.get(SHOW_TEXT_VARIABLE, "").strip().lower() == "true"


@contextmanager
def watching(statistics: Callable[[], Statistics]) -> Iterator[None]:
    """Count a runtime in the gauges for the length of the block."""
    sdk.look(now=True)
    _watched.append(statistics)
    try:
        yield
    finally:
        _watched.remove(statistics)


@contextmanager
def _span(
    name: str,
    attributes: Mapping[str, Any],
    parent: Context | None = None,
    *,
    kind: SpanKind = SpanKind.INTERNAL,
    links: Sequence[Link] = (),
) -> Iterator[Span]:
    with _tracer.start_as_current_span(
        name,
        parent,
        kind,
        _given(attributes),
        links,
        record_exception=False,
        set_status_on_exception=False,
    ) as active:
        try:
            yield active
        except Exception as error:
            mark_failed(active, type(error).__qualname__)
            raise


def _context_of(parent: str | None) -> Context:
    return Context() if parent is None else _W3C.extract({"traceparent": parent})


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _gauge(name: str, unit: str, **field_of_state: str) -> None:
    def observe(_: CallbackOptions) -> Iterator[Observation]:
        snapshots = [statistics() for statistics in list(_watched)]
        for state, field in field_of_state.items():
            yield Observation(sum(getattr(each, field) for each in snapshots), {"state": state})

    _meter.create_observable_gauge(name, [observe], unit)


_gauge("smarthole.mail", "{message}", queued="queued_mail")
_gauge("smarthole.turns", "{turn}", running="running_turns")
_gauge("smarthole.conversations", "{conversation}", open="open_conversations")
_gauge("smarthole.jobs", "{job}", owed="owed_jobs", running="running_jobs", failed="failed_jobs")
