import math
import ssl
import time

import httpx
import pytest
import trustme

from smarthole_actors.llm import AnthropicModel, OpenAIModel, Request, Usage, UserMessage
from smarthole_actors.testing.model_server import model_server, tokens_in
from tests.support import real_time


@pytest.fixture(scope="module")
def server():
    with model_server(tokens=5, per_second=200, latency=0.01) as running:
        yield running


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
@real_time
async def test_an_answer_is_numbered_and_paced(server, protocol):
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        if protocol == "openai":
            model = OpenAIModel(client, "any", base_url=server.openai_url)
        else:
            model = AnthropicModel(client, "any", base_url=server.anthropic_url)
        asked = time.monotonic()
        completion = await model.complete(Request([UserMessage("Hello")]))
    tokens = tokens_in(completion.text)
    assert [token[:2] for token in tokens] == [(tokens[0].answer, number) for number in range(5)]
    assert asked + 0.01 + 4 / 200 <= tokens[-1].written <= time.monotonic()
    assert completion.usage == Usage(10, 5)


def test_it_answers_in_one_piece_unless_asked_to_stream(server):
    with httpx.Client(trust_env=False, verify=False) as client:
        whole = client.post(f"{server.openai_url}/chat/completions", json={}).json()
        unknown = client.post(f"{server.openai_url}/images", json={})
    assert len(tokens_in(whole["choices"][0]["message"]["content"])) == 5
    assert unknown.status_code == 404


def test_openais_own_client_can_stream_a_response(server):
    openai = pytest.importorskip("openai")
    with (
        openai.OpenAI(base_url=server.openai_url, api_key="any") as client,
        client.responses.stream(model="any", input="Hello") as stream,
    ):
        pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
        whole = stream.get_final_response()
    assert (len(pieces), whole.output_text, whole.usage.output_tokens) == (5, "".join(pieces), 5)


def test_it_speaks_tls(tmp_path):
    authority, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trusting)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with model_server(tokens=3, per_second=math.inf, certificate=tmp_path / "pem") as server:
        url = f"{server.anthropic_url}/v1/messages"
        response = httpx.post(url, json={"stream": True}, verify=trusting, trust_env=False)
    assert url.startswith("https://")
    assert len(tokens_in(response.text)) == 3


def test_an_impossible_pace_is_refused():
    with pytest.raises(ValueError, match="a pace above 0"), model_server(per_second=0):
        pass
