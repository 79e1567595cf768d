"""Calls the tools as a model does: through an agent, in a runtime, on a real folder."""

import anyio
import pytest

from smarthole_actors import Agent, Settings, open_runtime
from smarthole_actors.agent import vault_tools
from smarthole_actors.llm import Completion, ToolRequest
from smarthole_actors.testing import ScriptedModel


def asking_for(tool, /, **arguments):
    return Completion("", tool_requests=(ToolRequest("1", tool, arguments),))


class Vault:
    def __init__(self, folder, loop):
        self.folder = folder
        self.root, self.key, self.settings = ".", "ann", {}
        self._loop = loop
        folder.mkdir()

    def __truediv__(self, path):
        return self.folder / path

    def put(self, path, content=""):
        file = self / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    def notes(self):
        """Every file but the runtime's own."""
        files = (file for file in self.folder.rglob("*") if file.is_file())
        named = {file.relative_to(self.folder).as_posix(): file for file in files}
        return {
            name: file.read_bytes()
            for name, file in named.items()
            if not name.startswith(".smarthole/state/")
        }

    def calls(self, *requests):
        """The outcomes of these (tool, arguments), made in one turn."""

        async def main():
            model = ScriptedModel(*(asking_for(tool, **given) for tool, given in requests), "Done")
            agent = Agent(tools=vault_tools(self.root), max_tool_rounds=len(requests))
            settings = Settings(vault=self.folder, **self.settings)
            async with open_runtime(settings, responder=agent, model=model) as runtime:
                return (await runtime.ask(self.key, "Go")).tool_calls

        return anyio.run(main, backend=self._loop)

    def use(self, tool, /, **arguments):
        (call,) = self.calls((tool, arguments))
        assert call.error is None
        return call.result

    def refusal(self, tool, /, **arguments):
        before = self.notes()
        (call,) = self.calls((tool, arguments))
        assert call.error is not None, call.result
        assert self.notes() == before
        assert str(self.folder) not in call.error
        return call.error


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path / "vault", "asyncio")


@pytest.fixture
def vault_on_each_loop(tmp_path, loop):
    return Vault(tmp_path / "vault", loop)
