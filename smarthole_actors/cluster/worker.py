"""`open_worker`: serves the handlers over HTTP/2, and tells Restate where they are."""

import logging
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from datetime import timedelta
from typing import Any

import anyio
import restate
import uvicorn

from smarthole_actors.actors.supervisor import open_nursery, supervise
from smarthole_actors.cluster.chat import Chat
from smarthole_actors.cluster.delivery import Deliveries
from smarthole_actors.cluster.deployment import Identity, Registration, vault_id
from smarthole_actors.cluster.durable import ANSWER_KEPT, RETRIES, call
from smarthole_actors.cluster.environment import WorkerEnvironment, refuse_unsupported
from smarthole_actors.cluster.forget import forget
from smarthole_actors.cluster.index import index_service, of_conversation
from smarthole_actors.cluster.ingress import Ingress
from smarthole_actors.cluster.lanes import Lanes
from smarthole_actors.cluster.notifier import notifier_service
from smarthole_actors.cluster.wire import WORKERS, Description, Nothing, Rate, Traces
from smarthole_actors.cluster.writing import Vault
from smarthole_actors.errors import InvalidSettings, SmartHoleError
from smarthole_actors.runtime import Blueprint
from smarthole_actors.vault.files import Folder

logger = logging.getLogger("smarthole_actors.cluster")

_REGISTERING_SECONDS = 10.0
_LEAVING_SECONDS = 5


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
    url: str,
    ingress_url: str,
    admin_url: str | None,
    application: str,
    takes_over: bool = False,
    identity_keys: Sequence[str] = (),
) -> AsyncIterator[str]:
    """On asyncio only. Leaving the block lets work finish for `shutdown_grace`.

    It registers if there is an `admin_url`, and gives the URL to register otherwise.
    """
    refuse_unsupported(blueprint)
    settings = blueprint.settings
    async with AsyncExitStack() as stack:
        ingress = Ingress(ingress_url)
        stack.push_async_callback(ingress.aclose)
        models = blueprint.models()
        stack.push_async_callback(models.aclose)
        await models.prepare()
        supervisor = await stack.enter_async_context(supervise(None))
        files = None if settings.vault is None else Folder(settings.vault)
        identity = Identity(application, None)
        if files is not None:
            await supervisor.run_blocking(files.prepare)
            identity = Identity(application, await supervisor.run_blocking(lambda: vault_id(files)))

        environment = WorkerEnvironment(blueprint, supervisor, models, files, ingress)
        app = _app(environment, application, identity_keys)
        registration = None
        if admin_url is not None:
            admin = Ingress(admin_url, _REGISTERING_SECONDS)
            stack.push_async_callback(admin.aclose)
            registration = Registration(admin, url, takes_over=takes_over)
            await registration.check(identity)

        grace = settings.shutdown_grace.total_seconds()
        config = uvicorn.Config(
            identity.guard(app, takes_bare_paths=registration is None),
            http="zttp",
            http2=True,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=600,
            timeout_graceful_shutdown=round(grace) + _LEAVING_SECONDS,
        )
        server = _Server(config)
        stack.callback(server.hang_up)
        async with open_nursery() as tasks:
            tasks.start_soon(server.serve, [listener])
            try:
                if registration is not None:
                    await registration.register(identity, settings)
                async with open_nursery() as chores:
                    if registration is not None:
                        chores.start_soon(_upgrade_keys, registration, ingress)
                    yield url.rstrip("/") + identity.path
                    chores.cancel_scope.cancel()
                server.should_exit = True
                with anyio.move_on_after(grace):
                    await environment.runner.wait_idle()
            finally:
                with anyio.move_on_after(_LEAVING_SECONDS, shield=True):
                    await environment.runner.leave()


async def _upgrade_keys(registration: Registration, ingress: Ingress) -> None:
    try:
        await registration.upgrade_keys(ingress)
    except SmartHoleError as error:
        logger.warning("Keys of format 1 are left for the next worker that starts: %s", error)


def _app(environment: WorkerEnvironment, application: str, identity_keys: Sequence[str]) -> Any:
    settings = environment.settings
    workers = restate.Service(
        WORKERS,
        metadata={"application": application},
        journal_retention=timedelta(0),
        idempotency_retention=ANSWER_KEPT,
        invocation_retry_policy=RETRIES,
    )
    workers.handler()(forget)

    @workers.handler()
    async def describe(ctx: restate.Context, _: Nothing) -> Description:
        return Description(max_message_bytes=settings.max_message_bytes)

    @workers.handler()
    async def locate(ctx: restate.Context, rate: Rate) -> Traces:
        return await call(ctx, of_conversation(rate.conversation_id, "find"), Nothing(), Traces)

    objects = [kind(environment).service() for kind in (Chat, Lanes, Vault, Deliveries)]
    objects += [notifier_service(), index_service()]
    try:
        return restate.app([workers, *objects], "bidi", list(identity_keys))
    except Exception as error:  # The SDK does not export the class of this one.
        if not identity_keys:
            raise
        raise InvalidSettings(
            f"An identity key cannot be used ({error}). Restate logs its own as publickeyv1_..."
        ) from error
