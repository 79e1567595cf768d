"""The vault tools as the model sees them. Each docstring is a tool's description."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, Field

from smarthole_actors.agent.recall import get_conversation
from smarthole_actors.agent.sight import calls_as_shown
from smarthole_actors.agent.tools import ToolFunction
from smarthole_actors.agent.vault.edits import EditArguments, Lines
from smarthole_actors.agent.vault.fence import Fence, Root, root_of
from smarthole_actors.agent.vault.reading import read
from smarthole_actors.agent.vault.searching import listing, search
from smarthole_actors.agent.vault.writing import Editor
from smarthole_actors.conversation.turn import Turn
from smarthole_actors.errors import StorageError
from smarthole_actors.text import well_formed
from smarthole_actors.vault.files import Folder

Positive = Annotated[int, Field(ge=1)]
Pattern = Annotated[str, Field(min_length=1, max_length=1_000)]
Text = Annotated[str, AfterValidator(well_formed)]


def vault_tools(root: Root) -> list[ToolFunction]:
    """Tools for `Agent(tools=)` that read, change and search notes, and recall conversations.

    Args:
        root: The folder of the vault that a key may work in. In a text such as `"users/{key}"`,
            each key gets a safe name of its own. `"."` gives every key the whole vault. A
            function gets the key and returns a folder.
    """
    if not callable(root):
        root_of(root, "key")
    tools = _Tools(root)
    return [
        tools.read_file,
        tools.write_file,
        tools.edit_file,
        tools.move_file,
        tools.list_files,
        tools.search_files,
        get_conversation,
    ]


class _Tools:
    def __init__(self, root: Root) -> None:
        self._root = root

    async def read_file(
        self,
        turn: Turn,
        path: str,
        start_line: Positive | None = None,
        end_line: Positive | None = None,
    ) -> str:
        """Read a note, with numbered lines. A path is like Lists/Shopping.md."""
        return await self._look(turn, lambda fence: read(fence, path, start_line, end_line))

    async def write_file(self, turn: Turn, path: str, content: Text) -> str:
        """Create a note and its folders, or replace all of its text."""
        return await self._change(turn, lambda editor: editor.write(path, content))

    async def edit_file(
        self,
        turn: Turn,
        path: str,
        old_text: Text | None = None,
        new_text: Text | None = None,
        replace_all: bool | None = None,
        insert_after_line: int | None = None,
        insert_before_line: int | None = None,
        content: Text | None = None,
        delete_lines: Lines | None = None,
    ) -> str:
        """Change part of a note, in one of these ways: replace the first old_text by new_text;
        insert content after a line (0 is the top) or before one; or delete lines."""
        edit = EditArguments(
            old_text=old_text,
            new_text=new_text,
            replace_all=replace_all,
            insert_after_line=insert_after_line,
            insert_before_line=insert_before_line,
            content=content,
            delete_lines=delete_lines,
        ).edit()
        return await self._change(turn, lambda editor: editor.edit(path, edit))

    async def move_file(self, turn: Turn, source: str, destination: str) -> str:
        """Move or rename a note or a folder, and update the links to it. The destination is its
        whole new path."""
        return await self._change(turn, lambda editor: editor.move(source, destination))

    async def list_files(
        self, turn: Turn, pattern: Pattern = "*", path: str = "", max_results: Positive = 100
    ) -> str:
        """List the files and folders in path, newest first. The glob **/*.md looks deeper."""
        return await self._look(turn, lambda fence: listing(fence, pattern, path, max_results))

    async def search_files(
        self,
        turn: Turn,
        pattern: Pattern,
        file_pattern: Pattern = "**/*.md",
        context_lines: Annotated[int, Field(ge=0, le=10)] = 2,
        max_results: Annotated[int, Field(ge=1, le=100)] = 10,
    ) -> str:
        """Find lines that match a regular expression. Begin it with (?i) to ignore letter case."""
        return await self._look(
            turn,
            lambda fence: search(fence, pattern, file_pattern, context_lines, max_results),
            pool="search",  # Slow searches must not crowd out the reading of notes.
        )

    async def _look(self, turn: Turn, work: Callable[[Fence], str], pool: str = "vault") -> str:
        return await turn.read_vault(self._fenced(turn, lambda fence, _: work(fence)), pool=pool)

    async def _change(self, turn: Turn, work: Callable[[Editor], str]) -> str:
        now = turn.now()
        calls = list(calls_as_shown(turn))
        edit = self._fenced(turn, lambda fence, vault: work(Editor(fence, vault, now, calls)))
        return await turn.change_vault(edit)

    def _fenced(self, turn: Turn, work: Callable[[Fence, Folder], str]) -> Callable[[Folder], str]:
        root = root_of(self._root, turn.key)

        def run(vault: Folder) -> str:
            # The model is told what went wrong, but not where on the disk the vault is.
            try:
                return work(Fence(vault.root, root, turn.settings), vault)
            except OSError as error:
                raise StorageError(f"That did not work: {error.strerror or error}.") from error
            except StorageError as error:
                raise StorageError(str(error).replace(str(vault.root), "")) from error

        return run
