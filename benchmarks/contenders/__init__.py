"""One module per library. Each does the same work in its own idiom.

A message has an id and a text. Its handler waits once, as any handler with I/O does, and then
answers `KEY COUNT TEXT`, where COUNT is the number of messages that the key has had. Every key has
one ask under way at a time. The first ask of each key is not timed, so that no library pays for
starting its actors.
"""
