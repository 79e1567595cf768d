"""Search over one chat's conversations. A hit counts only in text that its visitor may see."""

import re
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.responses import Response

from smarthole_actors.records import Conversation, ConversationSummary
from smarthole_actors.text import one_line, searchable
from smarthole_actors.web.access import Access
from smarthole_actors.web.api import ApiCall
from smarthole_actors.web.visibility import title_and_review

_EXCERPT_LENGTH = 80
_BEFORE_THE_HIT = 25


class _SearchQuery(BaseModel):
    q: Annotated[str, Field(pattern=r"\S")]
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    before: str | None = None


async def search(call: ApiCall) -> Response:
    key, query, runtime = call.key(), call.query(_SearchQuery), call.runtime()
    found: list[dict[str, object]] = []
    before: str | ConversationSummary | None = query.before
    while len(found) <= query.limit and (
        page := await runtime.conversations(
            key=key, contains=query.q, before=before, limit=query.limit + 1 - len(found)
        )
    ):
        for summary in page:
            conversation = await runtime.conversation(key, summary.id)
            if conversation and (text := _holding(call.access, conversation, query.q)):
                title = title_and_review(call.access, conversation)[0]
                found.append(
                    {
                        "id": summary.id,
                        "title": title if title not in (None, "Untitled") else summary.preview,
                        "excerpt": _excerpt(text, query.q),
                        "started_at": summary.started_at,
                    }
                )
        before = page[-1]
    return call.reply({"found": found[: query.limit], "more": len(found) > query.limit})


def _holding(access: Access, conversation: Conversation, words: str) -> str | None:
    internals, wanted = access.has("internals"), searchable(words)
    said = [each.text for each in conversation.messages if internals or each.role != "system"]
    texts = [*said, *title_and_review(access, conversation)]
    return next((text for text in texts if text and wanted in searchable(text)), None)


def _excerpt(text: str, words: str) -> str:
    """Around the words if they stand there as typed, and else from the start."""
    hit = re.search(re.escape(words.strip()), text, re.IGNORECASE)
    start = max(0, hit.start() - _BEFORE_THE_HIT) if hit else 0
    return "…" * bool(start) + one_line(text[start : start + 2 * _EXCERPT_LENGTH], _EXCERPT_LENGTH)
