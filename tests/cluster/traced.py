"""The test host with an OpenTelemetry SDK, which a process can set up only once.

A worker imports it. Run as a program, it is the caller.
"""

import sys

import anyio
import host
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from smarthole_actors.cluster import connect

respond = host.respond


class Noting(SpanProcessor):
    def on_end(self, span):
        host.note("span", span.name, trace=span.context.trace_id, **span.attributes)


provider = TracerProvider()
provider.add_span_processor(Noting())
trace.set_tracer_provider(provider)


async def main(url, key):
    tracer = trace.get_tracer("caller")
    async with connect(url) as cluster:
        with tracer.start_as_current_span("send"):
            await cluster.send(key, "first")
        await host.until(lambda: host.notes("delivered", key))
        with tracer.start_as_current_span("ask"):
            (approval,) = (await cluster.ask(key, "+refund")).approvals
        with tracer.start_as_current_span("decide"):
            await cluster.decide(key, approval.id, approve=True)
        await cluster.tell(key, "model")
        await cluster.end(key)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
