"""The built-in responder."""

from smarthole_actors.agent.agent import Agent

__all__ = ["Agent"]
