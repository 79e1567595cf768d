from tests.agent.test_mcp import COMMAND
from tests.llm.fake_server import Say


def test_chat_gets_a_servers_tools_and_the_server_gets_no_key(shell, model):
    server = model(Say("", [("read_file_2", {})]), "Done.")
    result = shell.run("chat", "--mcp", COMMAND, typed="Go\n", OPENAI_API_KEY="made-up")
    assert (result.status, result.err) == (0, "")
    assert server.requests[1].body["messages"][-1]["content"] == "no key"


def test_the_vaults_file_starts_no_server(shell, model, vault):
    (vault / ".smarthole").mkdir(parents=True)
    (vault / ".smarthole/settings.toml").write_text(f"mcp = {COMMAND!r}")
    server = model("Hi.")
    assert "not a setting" in shell.run("chat", typed="Go\n").err
    assert "sums_add" not in str(server.requests[0].body)


def test_serve_names_a_server_that_cannot_start(shell):
    result = shell.run("serve", "--port", "0", "--mcp", "./no-such-server")
    assert result.status == 2
    assert "The MCP server './no-such-server' cannot be used" in result.err
