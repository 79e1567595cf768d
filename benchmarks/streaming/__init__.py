"""Streamed replies, from a paced server in another process to a reader for each chat."""
