"""Removes one user: from each key's events and waiting replies, and then from the vault."""

from dataclasses import replace
from datetime import UTC, datetime

import restate
from pydantic import BaseModel

from smarthole_actors.cluster import index
from smarthole_actors.cluster.delivery import Positions
from smarthole_actors.cluster.driver import Driver
from smarthole_actors.cluster.durable import call, send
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
from smarthole_actors.journal.commit import DELIVERY
from smarthole_actors.journal.retention import Erased, Trace
from smarthole_actors.journal.transcript import user_of

_KEYS_AT_ONCE = 32
_KEPT_BY_RESTATE = (
    "Restate's own copies of calls and their answers, until they expire: those of turns after "
    "dedupe_window, and those of deliveries and reflections after 7 days."
)


class Erasing(BaseModel):
    """`traces` are those that the index has of the user on this key."""

    user: str
    traces: list[Trace]


class ErasedKey(BaseModel):
    """`replies` are the positions of the outcomes that went."""

    erased: Erased
    replies: list[int]


async def forget(ctx: restate.Context, person: Person) -> Farewell:
    user = person.user
    if person.from_turn_on is not None:
        found = await call(ctx, index.of_user(user, "find"), Nothing(), Traces)
        if person.from_turn_on in (user, *(trace.key for trace in found.traces)):
            return Farewell(forgotten=None)
    # The caller's clock may be fast.
    cutoff = index.Cutoff(at=min(person.at, datetime.fromtimestamp(await ctx.time(), UTC)))
    traces = (await call(ctx, index.of_user(user, "withdraw"), cutoff, Traces)).traces
    erased = await _erase_everywhere(ctx, person, traces)

    touched = {id_ for each in erased for id_ in each.touched}
    joined = touched | {trace.conversation_id for trace in traces}
    unlearn = Unlearn(user=user, conversation_ids=sorted(joined - {""}))
    vault = await call(ctx, Target(VAULT, "vault", "unlearn"), unlearn, Unlearned)
    problems = [*vault.problems, *vault.erasure.problems]
    if not problems:  # Otherwise the traces stay, so that the next call finds those entries.
        done = index.Purge(conversation_ids=sorted(joined))
        await call(ctx, index.of_user(user, "purge"), done, Nothing)
    vault.erasure.kept.append(_KEPT_BY_RESTATE)
    return Farewell(forgotten=summary(erased, vault.entries, vault.erasure, problems))


async def _erase_everywhere(
    ctx: restate.Context, person: Person, traces: list[Trace]
) -> list[Erased]:
    on_key = {address_of(person.user): Erasing(user=person.user, traces=[])}
    for trace in traces:
        new = Erasing(user=person.user, traces=[])
        on_key.setdefault(address_of(trace.key), new).traces.append(trace)
    addresses, erased = sorted(on_key), []
    for start in range(0, len(addresses), _KEYS_AT_ONCE):
        some = addresses[start : start + _KEYS_AT_ONCE]
        for address in some if person.from_turn_on or person.from_job else ():
            send(ctx, Target(CHAT, address, "let_through"), Nothing())
        asked = [call(ctx, Target(CHAT, each, "erase"), on_key[each], ErasedKey) for each in some]
        for address, pending in zip(some, asked, strict=True):
            key = await pending
            drop, replies = Target(DELIVERIES, address, "drop"), Positions(positions=key.replies)
            if key.replies and person.from_job == DELIVERY:
                send(ctx, drop, replies)  # It may queue behind the very delivery that waits here.
            elif key.replies:
                key.erased.jobs.extend((await call(ctx, drop, replies, Positions)).positions)
            erased.append(key.erased)
    return erased


async def erase(
    ctx: restate.ObjectContext, ledger: Ledger, driver: Driver, wanted: Erasing
) -> ErasedKey:
    """Remove the user's own chat whole. In a shared one, remove their turns and reflections."""
    user = wanted.user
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
        # The title may sum up the user's words, and so may what was kept with others' turns.
        if event.type == "ended":
            event = replace(event, title=None)
        elif isinstance(event, TurnOutcome):
            event = replace(event, private_data=None)
        return dump_event(event)

    def changes(page: Page) -> dict[int, str]:
        found = [(stored.position, stored.event()) for stored in page.stored()]
        return {at: what_stays(event) for at, event in found if event.conversation_id in touched}

    for page in pages:
        ledger.rewrite(page, changes(page))
    jobs = driver.forget(user, own, touched, [Trace(head.key, each) for each in emptied])
    # Mail that was ahead of the erasure may have left more traces than `forget` found.
    gone = [*wanted.traces, *(Trace(head.key, each) for each in touched)]
    await call(ctx, index.of_user(user, "mark_erased"), Traces(traces=gone), Nothing)
    messages = sum(each.type == "message" for each in theirs)
    return ErasedKey(
        erased=Erased(messages, jobs, list(touched), emptied, bool(theirs and head.has_state)),
        replies=[int(each.cursor) for each in theirs if isinstance(each, TurnOutcome)],
    )
