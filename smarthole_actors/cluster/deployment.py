"""Which cluster a worker belongs to, and how it registers there without harm to work in flight.

Restate pins work that has begun to a deployment, which is a URL. A worker's URL ends in a path that
names its format, application and vault. So other code is another deployment, even at the same
address, and a worker can tell from each request whether it is meant.
"""

import hashlib
import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import BaseModel

from smarthole_actors.cluster.ingress import Ingress
from smarthole_actors.cluster.wire import CHAT, FORMAT, NOTIFIER, WORKERS, Nothing, Target
from smarthole_actors.conversation.validation import random_id
from smarthole_actors.errors import InvalidSettings
from smarthole_actors.settings import Settings
from smarthole_actors.vault.files import OWN_FOLDER, Files

logger = logging.getLogger("smarthole_actors.cluster")

App: TypeAlias = Callable[[dict[str, Any], Any, Any], Awaitable[None]]

VAULT_ID = f"{OWN_FOLDER}/vault-id"

_OWN_PATH = re.compile(r"/format-(?P<format>\d+)/(?P<application>\w+)-(?P<vault>\w+)(/\d\w+)?")
_NO_VAULT = "none"
_KEYS_PER_QUERY = 10_000


def vault_id(files: Files) -> str:
    """Kept in the vault, since its path may differ from one machine to the next."""
    with files.locked():
        if not ((kept := files.read(VAULT_ID)) or b"").strip():
            files.replace(VAULT_ID, f"{random_id()}\n".encode(), expected=kept)
        return _digest((files.read(VAULT_ID) or b"").strip())


@dataclass(frozen=True)
class Identity:
    """What all workers of a cluster have in common."""

    application: str
    vault: str | None

    @property
    def path(self) -> str:
        application = _digest(self.application.encode(errors="replace"))
        return f"/format-{FORMAT}/{application}-{self.vault or _NO_VAULT}"

    def guard(self, app: App, *, takes_bare_paths: bool) -> App:
        """Have `app` turn down what is meant for other workers. Restate then asks again."""
        warned: set[str] = set()

        async def guarded(scope: dict[str, Any], receive: Any, send: Any) -> None:
            path = scope["path"]
            if found := _OWN_PATH.search(path):
                is_meant = found[0].startswith(self.path)
            else:  # Format 1 had no path, and the same waits for views.
                is_meant = takes_bare_paths or "/invoke/" not in path or f"/{NOTIFIER}/" in path
            if is_meant:
                await app(scope, receive, send)
                return
            if found and found[0] not in warned:
                warned.add(found[0])
                logger.warning("Turning down work for another format, application or vault.")
            await send({"type": "http.response.start", "status": 503, "headers": []})
            await send({"type": "http.response.body", "body": b""})

        return guarded


class _Query(BaseModel):
    query: str


class _Rows(BaseModel):
    rows: list[dict[str, Any]]


class _NewDeployment(BaseModel):
    uri: str
    force: bool = False


class _Deployment(BaseModel):
    id: str


class _Service(BaseModel):
    name: str
    deployment_id: str
    metadata: dict[str, str] = {}


class _Services(BaseModel):
    services: list[_Service]


class Registration:
    """A worker's dealings with Restate's admin API. `url` is where Restate finds the workers."""

    def __init__(self, admin: Ingress, url: str, *, takes_over: bool = False) -> None:
        self._admin = admin
        self._url = url.rstrip("/")
        self._takes_over = takes_over

    async def check(self, identity: Identity) -> None:
        """Before the worker serves anything. Raises `InvalidSettings` if it does not belong."""
        latest, application = await self._latest()
        if found := _OWN_PATH.search(latest):
            self._check_identity(found, application, identity)
        replaced = ", ".join(
            f"'{id_}'"
            for id_, endpoint in await self._query("SELECT id, endpoint FROM sys_deployment")
            if identity.path not in endpoint
            if _OWN_PATH.sub("", endpoint).rstrip("/") == self._url
        )
        if not replaced:
            return
        ((stranded,),) = await self._query(
            f"""SELECT count(*) FROM sys_invocation WHERE pinned_deployment_id IN ({replaced})
            AND status != 'completed' AND target_service_name != '{NOTIFIER}'"""
        )
        if stranded:
            raise InvalidSettings(
                f"Work has begun at {self._url} that only the workers who began it can finish "
                f"({stranded} invocations). Run one of those until it is done, or start this "
                "worker at another address."
            )

    async def register(self, identity: Identity, settings: Settings) -> None:
        """Restate calls the worker to learn its handlers, so it must be served already."""
        told = settings.turn_timeout, settings.reflection_timeout, settings.dedupe_window
        wanted = f"{self._url}{identity.path}/0{_digest(repr(told).encode())}"
        if not (await self._latest())[0].startswith(wanted):
            # A new URL each time, because Restate passes over one that it has had before.
            new = _NewDeployment(uri=wanted + random_id())
            await self._admin.post("deployments", new, _Deployment)

    async def upgrade_keys(self, ingress: Ingress) -> None:
        """While a deployment of format 1 is registered, some keys may be missing from the index."""
        endpoints = await self._query("SELECT endpoint FROM sys_deployment")
        if all(_OWN_PATH.search(endpoint) for (endpoint,) in endpoints):
            return
        after = ""
        while old := await self._query(
            f"""SELECT service_key FROM state WHERE service_name = '{CHAT}' AND key = 'head'
            AND value_utf8 LIKE '{{"format":1,%' AND service_key > '{after}'
            ORDER BY service_key LIMIT {_KEYS_PER_QUERY}"""
        ):
            for (address,) in old:
                await ingress.send(Target(CHAT, address, "upgrade"), Nothing(), once="upgrade")
            after = old[-1][0].replace("'", "''")

    def _check_identity(self, found: re.Match[str], application: str, identity: Identity) -> None:
        if int(found["format"]) > FORMAT:
            raise InvalidSettings(
                f"The cluster has format {found['format']}. Upgrade smarthole-actors."
            )
        if self._takes_over:
            return
        if application != identity.application:
            raise InvalidSettings(
                f"This Restate belongs to the application {application!r}, and this worker to "
                f"{identity.application!r}. Give each application a Restate of its own. If they "
                f"are the same, pass --application {application}."
            )
        if found["vault"] != (identity.vault or _NO_VAULT):
            theirs = "no vault" if found["vault"] == _NO_VAULT else "a vault that this worker lacks"
            raise InvalidSettings(
                f"The cluster's workers have {theirs}. Give all of them the same folder as "
                "--vault. To change it for the whole cluster, pass --take-over."
            )

    async def _latest(self) -> tuple[str, str]:
        """The URL that gets new work, and its application. Both are empty if there is none."""
        for service in (await self._admin.get("services", _Services)).services:
            if service.name == WORKERS:
                wanted = f"SELECT endpoint FROM sys_deployment WHERE id = '{service.deployment_id}'"
                ((endpoint,),) = await self._query(wanted)
                return endpoint, service.metadata.get("application", "")
        return "", ""

    async def _query(self, sql: str) -> list[tuple[Any, ...]]:
        found = await self._admin.post("query", _Query(query=sql), _Rows)
        return [tuple(row.values()) for row in found.rows]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
