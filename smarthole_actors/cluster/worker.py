"""`open_worker`: serves the handlers over HTTP/2, and tells Restate where they are."""

import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import timedelta
from typing import Any

import restate
import uvicorn
from pydantic import BaseModel

from smarthole_actors.actors.supervisor import open_nursery, supervise
from smarthole_actors.cluster.chat import Chat
from smarthole_actors.cluster.delivery import Deliveries
from smarthole_actors.cluster.environment import WorkerEnvironment, refuse_unsupported
from smarthole_actors.cluster.ingress import Ingress
from smarthole_actors.cluster.lanes import Lanes
from smarthole_actors.cluster.notifier import notifier_service
from smarthole_actors.cluster.wire import WORKERS, Description, Nothing
from smarthole_actors.cluster.writing import Vault
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.llm.pool import Models
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.runtime import Blueprint
from smarthole_actors.vault.files import Folder

_REGISTERING_SECONDS = 10.0


class _Deployment(BaseModel):
    uri: str
    # Workers behind one address are one deployment, which takes the latest one's timeouts.
    force: bool = True


class _Registered(BaseModel):
    id: str


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the command's.

    def hang_up(self) -> None:
        """A handler ends only with its connection. Restate then gives its work to another."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        # After a sys.exit in the host's code, the SDK's task that would notice is already gone.
        for handler in self.server_state.tasks:
            handler.cancel()


@asynccontextmanager
async def open_worker(
    blueprint: Blueprint,
    listener: socket.socket,
    *,
    ingress_url: str,
    identity_keys: Sequence[str] = (),
) -> AsyncIterator[None]:
    """On asyncio only. Leaving the block lets work finish for `shutdown_grace`."""
    refuse_unsupported(blueprint)
    settings = blueprint.settings
    async with AsyncExitStack() as stack:
        ingress = Ingress(ingress_url)
        stack.push_async_callback(ingress.aclose)
        models = Models(blueprint.model or model_factory(settings))
        stack.push_async_callback(models.aclose)
        await models.prepare()
        supervisor = await stack.enter_async_context(supervise(None))
        files = None if settings.vault is None else Folder(settings.vault)
        if files is not None:
            await supervisor.run_blocking(files.prepare)

        app = _app(WorkerEnvironment(blueprint, supervisor, models, files, ingress), identity_keys)
        config = uvicorn.Config(
            app,
            http="zttp",
            http2=True,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=600,
            timeout_graceful_shutdown=round(settings.shutdown_grace.total_seconds()),
        )
        server = _Server(config)
        stack.callback(server.hang_up)
        async with open_nursery() as tasks:
            tasks.start_soon(server.serve, [listener])
            yield
            server.should_exit = True


async def register(admin_url: str, worker_url: str) -> None:
    """Restate calls `worker_url` to learn the handlers, so it must be served already."""
    admin = Ingress(admin_url, _REGISTERING_SECONDS)
    try:
        await admin.post("deployments", _Deployment(uri=worker_url), _Registered)
    finally:
        await admin.aclose()


def _app(environment: WorkerEnvironment, identity_keys: Sequence[str]) -> Any:
    settings = environment.settings
    workers = restate.Service(WORKERS, journal_retention=timedelta(0))

    @workers.handler()
    async def describe(ctx: restate.Context, _: Nothing) -> Description:
        return Description(max_message_bytes=settings.max_message_bytes)

    objects = [kind(environment).service() for kind in (Chat, Lanes, Vault, Deliveries)]
    try:
        return restate.app([workers, notifier_service(), *objects], "bidi", list(identity_keys))
    except Exception as error:  # The SDK does not export the class of this one.
        if not identity_keys:
            raise
        raise InvalidSettings(
            f"An identity key cannot be used ({error}). Restate logs its own as publickeyv1_..."
        ) from error
