"""A client for any server that has OpenAI's `/v1/embeddings`."""

from collections.abc import Sequence
from dataclasses import replace

import anyio
import httpx
from pydantic import BaseModel, FiniteFloat, ValidationError

from smarthole_actors.llm.endpoint import Endpoint
from smarthole_actors.llm.failures import AttemptFailed, disconnected, rejected
from smarthole_actors.llm.openai import OPENAI
from smarthole_actors.llm.pool import close_client, new_client
from smarthole_actors.text import well_formed


class _Embedding(BaseModel):
    index: int = 0
    embedding: list[FiniteFloat]


class _Answer(BaseModel):
    data: list[_Embedding]


class Embedder:
    """It tries once, because its callers can do without it."""

    def __init__(self, model: str, base_url: str | None, api_key: str) -> None:
        self.model = model
        self._endpoint = Endpoint(replace(OPENAI, path="/embeddings"), model, base_url, api_key)

    async def embed(self, texts: Sequence[str], seconds: float) -> list[list[float]]:
        """A vector for each text. Raises `ModelError`."""
        try:
            with anyio.move_on_after(seconds):
                return await self._post(texts)
            failure = AttemptFailed(f"did not answer within {seconds:g} s")
        except AttemptFailed as failed:
            failure = failed
        except (httpx.HTTPError, OSError) as error:
            failure = disconnected(error)
        raise self._endpoint.explain(failure, 1)

    async def _post(self, texts: Sequence[str]) -> list[list[float]]:
        key, client = self._endpoint.key, new_client()
        try:
            response = await client.post(
                self._endpoint.url,
                json={"model": self.model, "input": list(map(well_formed, texts))},
                headers={"authorization": f"Bearer {key}"} if key else {},
            )
        finally:
            await close_client(client)
        if not response.is_success:
            raise rejected(response, response.text)
        try:
            data = _Answer.model_validate_json(response.content).data
        except ValidationError:
            data = []
        vectors = [each.embedding for each in sorted(data, key=lambda each: each.index)]
        if len(vectors) != len(texts) or len(set(map(len, vectors))) != 1 or not vectors[0]:
            raise AttemptFailed("did not give one embedding for each text")
        return vectors
