import anyio
import httpx
import pytest

from smarthole_actors import InvalidSettings
from smarthole_actors.cli.options import load_settings
from smarthole_actors.errors import ModelError
from smarthole_actors.llm.protocol import Request, UserMessage
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.settings_file import parse


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_file_reads_the_same_however_it_was_saved(encoding, end):
    content = 'a = 1\nb = """\nthé\nvert"""\n'.replace("\n", end).encode(encoding)
    assert parse(content, "settings.toml") == {"a": 1, "b": "thé\nvert"}


def test_another_encoding_is_refused_rather_than_misread():
    with pytest.raises(InvalidSettings, match="Save it again as UTF-8"):
        parse('b = "thé"'.encode("cp1252"), "settings.toml")


@pytest.mark.parametrize(
    ("address", "variables", "is_sent"),
    [
        ("http://127.0.0.1:9/v1", {}, False),
        ("http://127.0.0.1:9/v1", {"SMARTHOLE_API_KEY": "made-up"}, False),
        ("http://127.0.0.1:9/v1", {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9/v1"}, False),
        ("http://api.openai.com/v1", {}, False),
        ("https://api.openai.com/v1/", {}, True),
        ("http://127.0.0.1:9/v1", {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1/"}, True),
        ("http://127.0.0.1:9/v1", {"SMARTHOLE_BASE_URL": "http://127.0.0.1:9/v1"}, True),
    ],
)
def test_the_files_address_gets_no_key_until_it_is_confirmed(
    tmp_path, monkeypatch, address, variables, is_sent
):
    for name, value in {"OPENAI_API_KEY": "made-up", **variables}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / ".smarthole").mkdir()
    (tmp_path / ".smarthole/settings.toml").write_text(f'model="openai:m"\nbase_url="{address}"')
    sent = []

    def refuse(request):
        sent.append(request.headers.get("authorization", ""))
        return httpx.Response(401, json={})

    async def main():
        async with httpx.AsyncClient(transport=httpx.MockTransport(refuse)) as client:
            model = model_factory(load_settings(vault=tmp_path))(client)
            await model.complete(Request([UserMessage("Hi")]))

    with pytest.raises(ModelError) as refused:
        anyio.run(main)
    assert ("made-up" in sent[0]) is is_sent
    assert ("--base-url or SMARTHOLE_BASE_URL" in str(refused.value)) is not is_sent
