"""Measurements of this library alone. Each function returns a dict of figures."""
