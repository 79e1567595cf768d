"""Lessons for the operator, kept in `.groundwork/learnings/`."""
