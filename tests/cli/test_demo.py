from tests.cli.harness import ENTRIES, entries


def test_the_demo_needs_nothing_not_even_utf_8(shell, tmp_path):
    del shell.env["SMARTHOLE_VAULT"]
    result = shell.run("demo", PYTHONIOENCODING="ascii")
    assert (result.status, result.err) == (0, "")
    for ending in ("the end_conversation tool", "the host", "its idle deadline"):
        assert f"ended by {ending}" in result.out
    assert result.out.count("Retrospection: ") == 3
    vault = tmp_path.resolve() / "smarthole-demo"
    assert f"{vault / ENTRIES}\n\nWhat to fix first" in result.out
    assert len(entries(vault)) == 3
    assert "Shopping.md does not exist" in (vault / ENTRIES).read_text("utf-8")


def test_a_closed_pipe_stops_it_quietly(shell):
    demo = shell.start("demo")
    demo.expect("Three conversations")
    demo.process.stdout.close()
    assert demo.process.wait() == 141
    assert demo.process.stderr.read() == b""
