"""Memories about one user, kept in a folder of notes with a `MEMORY.md` index."""
