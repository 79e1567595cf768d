"""Changes several files together, so that neither a failure nor a crash leaves half a change.

`all_or_nothing` works a change out in full before it writes, and takes it back if a write fails.
A crash gives no time for that. So such work has a plan that is saved first, that does no harm when
it is applied twice, and that is dropped last. A job saves its plan in the journal. Work that runs
without one uses `saved_plan`, and calls `finish_saved_plan` when it next runs.
"""

import difflib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import PurePosixPath
from typing import TypeVar

from smarthole_actors.errors import StorageError
from smarthole_actors.vault.files import REWRITE_ATTEMPTS, STATE_FOLDER, Files, rewrite
from smarthole_actors.vault.notes import text_of

T = TypeVar("T")


class Staged:
    """Reads from the files beneath it, and keeps its own changes to itself."""

    def __init__(self, beneath: Files) -> None:
        self._beneath = beneath
        self._before: dict[str, bytes | None] = {}
        self._after: dict[str, bytes | None] = {}

    def locked(self) -> AbstractContextManager[object]:
        return nullcontext()

    def read(self, path: str) -> bytes | None:
        if path not in self._before:
            self._before[path] = self._beneath.read(path)
        return self._after.get(path, self._before[path])

    def names(self, folder: str) -> list[str]:
        names = set(self._beneath.names(folder))
        for path, content in self._after.items():
            if PurePosixPath(path).parent == PurePosixPath(folder):
                (names.discard if content is None else names.add)(PurePosixPath(path).name)
        return sorted(names)

    def replace(self, path: str, content: bytes, *, expected: bytes | None) -> bool:
        if unchanged := self.read(path) == expected:
            self._after[path] = content
        return unchanged

    def delete(self, path: str) -> None:
        self.read(path)
        self._after[path] = None

    def diff(self, wanted: Callable[[str], bool] = lambda _: True) -> str:
        return "".join(
            f"{line}\n"
            for path in filter(wanted, self._changed())
            for line in difflib.unified_diff(
                text_of(self._before[path]).splitlines(),
                text_of(self._after[path]).splitlines(),
                "/dev/null" if self._before[path] is None else path,
                "/dev/null" if self._after[path] is None else path,
                lineterm="",
            )
        )

    def commit(self) -> bool:
        """Write in the order of the changes. If one fails or is overtaken, take back the others."""
        written: list[str] = []
        try:
            for path in self._changed():
                if not self._swap(path, self._before[path], self._after[path]):
                    return False
                written.append(path)
            written = []
            return True
        finally:
            for path in reversed(written):
                with suppress(StorageError):  # It must not hide the error that led here.
                    self._swap(path, self._after[path], self._before[path])

    def _changed(self) -> list[str]:
        return [path for path, content in self._after.items() if content != self._before[path]]

    def _swap(self, path: str, old: bytes | None, new: bytes | None) -> bool:
        if new is not None:
            return self._beneath.replace(path, new, expected=old)
        if unchanged := self._beneath.read(path) == old:
            self._beneath.delete(path)
        return unchanged


def all_or_nothing(files: Files, work: Callable[[Staged], T]) -> T:
    """`rewrite` for several files. `work` is called again if an editor saves one meanwhile."""
    with files.locked():
        for _ in range(REWRITE_ATTEMPTS):
            staged = Staged(files)
            result = work(staged)
            if staged.commit():
                return result
    raise StorageError(
        f"Cannot write to the vault: a file changed during each of {REWRITE_ATTEMPTS} attempts. "
        "Pause the program that keeps saving it and try again."
    )


@contextmanager
def saved_plan(files: Files, name: str, plan: str) -> Iterator[None]:
    """Keep `plan` in the vault until the block has run to its end. Hold the vault's lock."""
    rewrite(files, f"{STATE_FOLDER}/{name}", lambda _: plan.encode())
    yield
    files.delete(f"{STATE_FOLDER}/{name}")


def finish_saved_plan(files: Files, name: str, apply: Callable[[str], object]) -> bool:
    """Apply and drop the plan of a block that was cut off. Return false if there is none."""
    if (plan := files.read(f"{STATE_FOLDER}/{name}")) is None:
        return False
    apply(text_of(plan))
    files.delete(f"{STATE_FOLDER}/{name}")
    return True
