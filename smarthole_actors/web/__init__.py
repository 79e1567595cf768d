"""The chat view, its settings page and the HTTP API, as an ASGI app. Needs the extra `web`."""

from smarthole_actors.web.access import Access
from smarthole_actors.web.app import ChatApp

__all__ = ["Access", "ChatApp"]
