"""Which messages share a turn."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import anyio

from smarthole_actors.actors import Actor
from smarthole_actors.conversation.mail import Command, Mail
from smarthole_actors.conversation.services import Services

_LONGEST_MERGE_IN_WINDOWS = 10


async def gather(services: Services, actor: Actor[Command, Any], first: Mail) -> list[Mail]:
    def take(wanted: Callable[[Mail], bool]) -> list[Mail]:
        taken = actor.take_mail(lambda command: isinstance(command, Mail) and wanted(command))
        return [command for command in taken if isinstance(command, Mail)]

    batch = [first]
    if first.attempts:
        # They began one turn before the crash, and are in the transcript as such.
        return batch + take(lambda mail: mail.attempts > 0)
    window = services.settings.merge_window
    latest = first.message.at + window * _LONGEST_MERGE_IN_WINDOWS
    while first.stop_reason is None and len(batch) < services.settings.mailbox_size:
        fragments = take(
            lambda mail: mail.message.user == first.message.user and not mail.stop_reason
        )
        batch += [mail for mail in fragments if await services.unanswered.is_kept(mail)]
        wait = min(batch[-1].message.at + window, latest) - services.now()
        if wait <= timedelta(0):
            break
        with first:
            await anyio.sleep(wait.total_seconds())
    return batch
