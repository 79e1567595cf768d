"""The built-in responder, and the tools with which it works in a vault."""

from smarthole_actors.agent.agent import Agent
from smarthole_actors.agent.mcp import mcp_tools
from smarthole_actors.agent.tools import needs_approval
from smarthole_actors.agent.vault.tools import vault_tools

__all__ = ["Agent", "mcp_tools", "needs_approval", "vault_tools"]
