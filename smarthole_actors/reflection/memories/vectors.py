"""The embeddings of a folder's memories: their file, and ranking by them.

Each line of the file has the digest of a memory's file name, the digest of the model and the text,
and the vector as 16-bit floats in base 64. So a memory is embedded again only when it changes.
"""

import base64
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress

from smarthole_actors.reflection.matching import digest
from smarthole_actors.reflection.memories.memory import Memory
from smarthole_actors.vault.files import Files, rewrite
from smarthole_actors.vault.notes import lines_of

VECTORS = ".embeddings"

# About what the smallest models in common use can take.
EMBEDDED_CHARACTERS = 500


def embedded_text(memory: Memory) -> str:
    return memory.text[:EMBEDDED_CHARACTERS] or memory.name


def key_of(memory: Memory, model: str) -> str:
    return f"{digest(memory.file, 16)} {digest(f'{model} {embedded_text(memory)}', 16)}"


def packed(vector: Sequence[float]) -> bytes:
    """At unit length, so that a dot product is a cosine."""
    import numpy

    values = numpy.array(vector)
    return bytes((values / (numpy.linalg.norm(values) or 1)).astype("<f2").tobytes())


def read_vectors(files: Files, folder: str) -> dict[str, bytes]:
    """A line that cannot be read is passed over, and its memory is embedded again."""
    vectors = {}
    for line in lines_of(files.read(posixpath.join(folder, VECTORS))):
        key, _, encoded = line.rpartition(" ")
        with suppress(ValueError):
            vectors[key] = base64.b64decode(encoded, validate=True)
    return vectors


def write_vectors(files: Files, folder: str, vectors: Mapping[str, bytes]) -> None:
    path = posixpath.join(folder, VECTORS)
    lines = (f"{key} {base64.b64encode(vector).decode()}\n" for key, vector in vectors.items())
    if content := "".join(lines).encode():
        rewrite(files, path, lambda _: content)
    else:
        files.delete(path)


def drop_vectors(files: Files, folder: str, file: str) -> None:
    prefix, vectors = digest(file, 16), read_vectors(files, folder)
    write_vectors(files, folder, {k: v for k, v in vectors.items() if not k.startswith(prefix)})


class VectorIndex:
    """`missing` holds the memories that have no vector of this model and size, by their keys."""

    def __init__(
        self, memories: Sequence[Memory], vectors: Mapping[str, bytes], model: str, size: int
    ) -> None:
        import numpy

        keys = [key_of(each, model) for each in memories]
        usable = {at: vectors[k] for at, k in enumerate(keys) if len(vectors.get(k, b"")) == size}
        self.missing = {key: memories[at] for at, key in enumerate(keys) if at not in usable}
        self._places = list(usable)
        matrix = numpy.frombuffer(b"".join(usable.values()), "<f2").astype("f4")
        self._matrix = matrix.reshape(len(usable), size // 2)

    def search(self, vector: bytes, limit: int) -> list[int]:
        """The places of the nearest memories."""
        import numpy

        # Unlike the operator @, this starts no pool of threads.
        cosines = numpy.einsum("ij,j", self._matrix, numpy.frombuffer(vector, "<f2").astype("f4"))
        return [self._places[at] for at in numpy.argsort(-cosines, kind="stable")[:limit]]
