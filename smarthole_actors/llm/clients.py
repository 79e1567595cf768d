"""httpx clients that are cheap to make, because all of them share one TLS context."""

import functools
import ssl

import anyio
import httpx

from smarthole_actors.errors import InvalidSettings

TIMEOUT = httpx.Timeout(600.0, connect=5.0)

# httpx would send these to HTTP_PROXY too, where a local model server cannot be reached.
_LOOPBACK = ("all://localhost", "all://127.0.0.1", "all://[::1]")


@functools.cache
def shared_ssl_context() -> ssl.SSLContext:
    """Built once in a process: loading the certificates blocks the loop for tens of ms."""
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise InvalidSettings(
            f"The trusted certificates cannot be loaded ({error}): check SSL_CERT_FILE."
        ) from error


def new_client() -> httpx.AsyncClient:
    verify = shared_ssl_context()
    try:
        return httpx.AsyncClient(verify=verify, timeout=TIMEOUT, mounts=dict.fromkeys(_LOOPBACK))
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise InvalidSettings(
            "The proxy settings cannot be used: check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and "
            "NO_PROXY. A SOCKS proxy needs httpx[socks]."
        ) from error


async def close_client(client: httpx.AsyncClient) -> None:
    """Close its connections, even in a task that is being cancelled."""
    with anyio.CancelScope(shield=True):
        await client.aclose()


async def warm_up() -> None:
    """Pay now for what the first request would otherwise load while replies are waiting."""
    await close_client(new_client())
