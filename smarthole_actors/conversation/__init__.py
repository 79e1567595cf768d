"""Conversations: a pure lifecycle, the actor that drives it, and the `Turn`."""
