"""Struggle signals: repeated and failing tool calls, counted without a model."""
