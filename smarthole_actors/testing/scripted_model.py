import re
from collections import deque
from dataclasses import dataclass
from typing import Self, TypeAlias

import anyio
import httpx

from smarthole_actors.errors import ModelError
from smarthole_actors.llm.protocol import Completion, OnText, Request

Answer: TypeAlias = str | Completion | Exception


@dataclass(frozen=True, slots=True)
class Delayed:
    """An answer that comes after so many seconds. `math.inf` never comes."""

    seconds: float
    answer: Answer = ""


class ScriptedModel:
    """Gives its answers in order, and then `default` for ever. An exception is raised.

    It is its own factory: pass it as `model=`. `requests` holds everything it was asked.
    """

    def __init__(self, *script: Answer | Delayed, default: Answer | Delayed | None = None) -> None:
        self._script = deque(script)
        self._default = default
        self.requests: list[Request] = []

    def __call__(self, _client: httpx.AsyncClient) -> Self:
        return self

    async def complete(self, request: Request, on_text: OnText | None = None) -> Completion:
        self.requests.append(request)
        step = self._script.popleft() if self._script else self._default
        if step is None:
            raise ModelError(f"The script has no answer for request {len(self.requests)}.")
        seconds, answer = (step.seconds, step.answer) if isinstance(step, Delayed) else (0, step)
        await anyio.sleep(seconds)
        if isinstance(answer, Exception):
            raise answer
        completion = Completion(answer) if isinstance(answer, str) else answer
        if on_text is not None:
            for word in re.findall(r"\S+\s*|\s+", completion.text):
                await on_text(word)
        return completion
