"""One module per library. Each does the same work in its own idiom.

A key's actor counts its messages and answers `KEY COUNT TEXT`. Every key has one ask under way at
a time. The first ask of each key is not timed, so that no library pays for starting its actors.
"""
