"""Removes one user: from each key's events and waiting replies, and then from the vault."""

from dataclasses import replace

import restate
from pydantic import BaseModel

from smarthole_actors.cluster import index
from smarthole_actors.cluster.delivery import Positions
from smarthole_actors.cluster.driver import Driver
from smarthole_actors.cluster.durable import call
from smarthole_actors.cluster.ledger import Ledger, Page
from smarthole_actors.cluster.wire import (
    CHAT,
    DELIVERIES,
    VAULT,
    Farewell,
    Nothing,
    Person,
    Target,
    Traces,
    address_of,
)
from smarthole_actors.cluster.writing import Unlearn, Unlearned
from smarthole_actors.events import StoredEvent, TurnOutcome
from smarthole_actors.jobs.forget import summary
from smarthole_actors.journal.codec import dump_event
from smarthole_actors.journal.retention import Erased, Trace
from smarthole_actors.journal.transcript import user_of

_KEYS_AT_ONCE = 32
_KEPT_BY_RESTATE = (
    "Restate's own copies of calls and their answers, until they expire: those of turns after "
    "dedupe_window, and those of deliveries and reflections after 7 days."
)


class ErasedKey(BaseModel):
    """`replies` are the positions of the outcomes that went."""

    erased: Erased
    replies: list[int]


async def forget(ctx: restate.Context, person: Person) -> Farewell:
    user = person.user
    traces = (await call(ctx, index.of_user(user, "find"), Nothing(), Traces)).traces
    addresses = sorted({address_of(user), *(address_of(trace.key) for trace in traces)})
    erased: list[Erased] = []
    for start in range(0, len(addresses), _KEYS_AT_ONCE):
        some = addresses[start : start + _KEYS_AT_ONCE]
        asked = [call(ctx, Target(CHAT, each, "erase"), person, ErasedKey) for each in some]
        for address, pending in zip(some, asked, strict=True):
            key = await pending
            if key.replies:
                drop, replies = (
                    Target(DELIVERIES, address, "drop"),
                    Positions(positions=key.replies),
                )
                key.erased.jobs.extend((await call(ctx, drop, replies, Positions)).positions)
            erased.append(key.erased)

    # Mail that was ahead of the erasure may have left more.
    found = await call(ctx, index.of_user(user, "find"), Nothing(), Traces)
    touched = {id_ for each in erased for id_ in each.touched}
    joined = touched | {trace.conversation_id for trace in traces}
    unlearn = Unlearn(user=user, conversation_ids=sorted(joined))
    vault = await call(ctx, Target(VAULT, "vault", "unlearn"), unlearn, Unlearned)
    problems = [*vault.problems, *vault.erasure.problems]
    if not problems:  # Otherwise the traces stay, so that the next call finds those entries.
        done = Traces(traces=[each for each in found.traces if each.conversation_id in joined])
        await call(ctx, index.of_user(user, "remove"), done, Nothing)
    vault.erasure.kept.append(_KEPT_BY_RESTATE)
    return Farewell(forgotten=summary(erased, vault.entries, vault.erasure, problems))


async def erase(ledger: Ledger, driver: Driver, user: str) -> ErasedKey:
    """Remove the user's own chat whole. In a shared one, remove their turns and reflections."""
    head, pages = ledger.head, await ledger.all_pages()
    events = [stored.event() for page in pages for stored in page.stored()]
    speakers = {each.user for each in events if each.type == "message" and each.role == "user"}
    own = head.key == user or {*speakers, *head.speakers} == {user}
    theirs = [each for each in events if own or user_of(each) == user]
    touched = dict.fromkeys(each.conversation_id for each in theirs)
    others = {each.conversation_id for each in events if user_of(each) not in (None, user)}
    emptied = [each for each in touched if own or each not in others]

    def what_stays(event: StoredEvent) -> str:
        gone = event.conversation_id in emptied or user_of(event) == user
        if gone or event.type in ("retrospection", "rated"):
            return ""
        # A responder may have summed up the user's words in what it kept with others' turns.
        return dump_event(
            replace(event, private_data=None) if isinstance(event, TurnOutcome) else event
        )

    def changes(page: Page) -> dict[int, str]:
        found = [(stored.position, stored.event()) for stored in page.stored()]
        return {at: what_stays(event) for at, event in found if event.conversation_id in touched}

    for page in pages:
        ledger.rewrite(page, changes(page))
    jobs = driver.forget(user, own, touched, [Trace(head.key, each) for each in emptied])
    messages = sum(each.type == "message" for each in theirs)
    return ErasedKey(
        erased=Erased(messages, jobs, list(touched), emptied, bool(theirs and head.has_state)),
        replies=[int(each.cursor) for each in theirs if isinstance(each, TurnOutcome)],
    )
