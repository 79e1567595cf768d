import pytest

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.llm.providers import model_factory
from smarthole_actors.settings import Settings
from tests.llm.mock import HELLO, Mock, each_provider
from tests.llm.streams import PROVIDERS, stream
from tests.support import virtual_time


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch):
    for provider in PROVIDERS:
        monkeypatch.delenv(f"{provider.upper()}_API_KEY", raising=False)
        monkeypatch.delenv(f"{provider.upper()}_BASE_URL", raising=False)


async def sent_with(provider, **settings):
    """The port, key and body of a request."""
    mock = Mock(provider, stream(provider))
    factory = model_factory(Settings(model=f"{provider}:llama3:8b", **settings))
    await factory(mock.client).complete(HELLO)
    [request] = mock.requests
    key = request.headers.get("x-api-key") or request.headers.get("authorization", "")
    return request.url.port, key.removeprefix("Bearer "), mock.body


def test_offline_has_no_factory():
    assert model_factory(Settings()) is None


@each_provider
@virtual_time
async def test_settings_come_before_the_environment(provider, monkeypatch):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "ambient\n")
    monkeypatch.setenv(f"{provider.upper()}_BASE_URL", "http://localhost:1")
    assert (await sent_with(provider))[:2] == (1, "ambient")
    given = await sent_with(provider, api_key="given", base_url="http://localhost:2")
    assert given[:2] == (2, "given")


@each_provider
@virtual_time
async def test_another_server_needs_no_key(provider):
    _, key, body = await sent_with(provider, base_url="http://localhost", max_output_tokens=5)
    assert (key, body["model"], body["max_tokens"]) == ("", "llama3:8b", 5)


@each_provider
@pytest.mark.parametrize("spelled_out", [True, False])
def test_the_provider_itself_needs_a_key(provider, spelled_out):
    base_url = f"https://api.{provider}.com/" if spelled_out else None
    with pytest.raises(InvalidSettings, match=f"set {provider.upper()}_API_KEY"):
        model_factory(Settings(model=f"{provider}:tiny", base_url=base_url, api_key=" "))


def test_a_bad_address_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost:11434")
    with pytest.raises(InvalidSettings, match="OPENAI_BASE_URL"):
        model_factory(Settings(model="openai:tiny"))
