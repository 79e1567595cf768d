"""The settings that can be seen and changed over HTTP, kept in step with `settings.toml`."""

import json
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import tomlkit
from starlette.exceptions import HTTPException
from starlette.responses import Response
from tomlkit.items import Item

from smarthole_actors.actors.supervisor import run_to_the_end
from smarthole_actors.errors import InvalidSettings, RuntimeClosed, SmartHoleError, describe
from smarthole_actors.runtime import Runtime
from smarthole_actors.settings import FIXED_AT_START, Settings
from smarthole_actors.settings_file import (
    SETTINGS_FILE,
    Layer,
    checked,
    most_like,
    parse,
    read_layer,
    setting_named,
)
from smarthole_actors.text import well_formed
from smarthole_actors.vault.files import Folder, rewrite
from smarthole_actors.vault.notes import content_of, text_of
from smarthole_actors.web.api import ApiCall, json_object, json_reply
from smarthole_actors.web.visibility import dumps

logger = logging.getLogger("smarthole_actors.web")

CHANGEABLE = (
    "enable_conversation_retrospection",
    "retrospection_prompt",
    "idle_timeout",
    "model",
    "enable_flow_state",
    "enable_struggle_signals",
    "enable_lessons",
    "enable_memories",
    "language",
)
WATCH_SECONDS = 1.0
_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


class SettingsRoutes:
    """`fixed` says, for each setting that is not ours to change, what has fixed it. `followed`
    are those whose edits in the file are taken up."""

    def __init__(self, fixed: Mapping[str, str], followed: Collection[str]) -> None:
        if unknown := sorted(fixed.keys() - Settings.model_fields.keys()):
            raise InvalidSettings(f"There is no setting {unknown[0]} to fix.")
        self._fixed = {name: source for name, source in fixed.items() if name in CHANGEABLE}
        self._followed = set(followed) - fixed.keys()
        self._defaults = Settings()
        self._taken_up: Layer = {}
        self._problems: list[str] = []
        self._changing = anyio.Lock()

    def restore(self, settings: Settings) -> Settings:
        self._defaults = settings
        if settings.vault is None:
            return settings
        saved = {
            name: checked(name, given, settings.vault)
            for name, given in read_layer(settings.vault, logger.warning).items()
            if name in CHANGEABLE and name not in self._fixed
        }
        return settings.replace(**saved)

    async def start(self, runtime: Runtime) -> None:
        """Only edits from now on count: what the file says already was the host's to apply."""
        self._changing = anyio.Lock()  # A lock belongs to one event loop.
        found = await _read(runtime)
        self._taken_up, self._problems = found if isinstance(found, dict) else {}, []

    async def watch(self, runtime: Runtime) -> None:
        last: Layer | str = self._taken_up
        with suppress(RuntimeClosed):
            while True:
                await anyio.sleep(WATCH_SECONDS)
                async with self._changing:
                    # Twice the same, since an editor may empty the file before it writes it.
                    if (found := await _read(runtime)) == last:
                        await self._take_up(runtime, found)
                    last = found

    async def show(self, call: ApiCall) -> Response:
        runtime = call.as_operator()
        async with self._changing:
            await self._take_up(runtime, await _read(runtime))
            return self._reply(runtime.settings)

    async def change(self, call: ApiCall) -> Response:
        runtime = call.as_operator()
        changes = await json_object(call.request)
        expected = changes.pop("expected", {})
        if not isinstance(expected, dict) or expected.keys() - set(CHANGEABLE):
            raise InvalidSettings("expected is an object of settings, as GET gave them.")
        for name, value in changes.items():
            self._check(name, value)
        async with self._changing:
            await self._take_up(runtime, await _read(runtime))
            current = json.loads(dumps(_changeable(runtime.settings), None))
            for name, value in expected.items():
                # A request that is sent again, after its answer was lost, is no conflict.
                if current[name] not in (value, changes.get(name, value)):
                    raise HTTPException(409, f"{name} was changed elsewhere in the meantime.")
            # Or a client that hangs up could leave a change in force, but not saved.
            await run_to_the_end(lambda: self._apply_and_save(runtime, changes))
            return self._reply(runtime.settings)

    def _reply(self, settings: Settings) -> Response:
        return json_reply(
            _changeable(settings)
            | {
                "fixed": self._fixed,
                "defaults": _changeable(self._defaults),
                "saved_in": settings.vault and SETTINGS_FILE,
                "problems": self._problems,
            }
        )

    async def _take_up(self, runtime: Runtime, found: Layer | str) -> None:
        """An edit that cannot be applied is named, and the others still count."""
        problems = [found] if isinstance(found, str) else []
        if isinstance(found, dict):
            for name in sorted(self._followed):
                if found.get(name) != self._taken_up.get(name):
                    try:
                        await self._take_up_one(runtime, name, found)
                    except InvalidSettings as error:
                        problems.append(str(error))
        for problem in problems:
            if problem not in self._problems:
                logger.warning("%s", problem)
        self._problems = problems

    async def _take_up_one(self, runtime: Runtime, name: str, found: Layer) -> None:
        if name in FIXED_AT_START:
            raise InvalidSettings(f"The edit of {name} in {SETTINGS_FILE} needs a restart.")
        if name in found:
            await runtime.reconfigure(**{name: checked(name, found[name], runtime.settings.vault)})
            self._taken_up[name] = found[name]
        else:
            await runtime.reconfigure(**{name: getattr(self._defaults, name)})
            del self._taken_up[name]

    def _check(self, name: str, value: object) -> None:
        if name in self._fixed:
            raise HTTPException(409, f"{name} is fixed by {self._fixed[name]}.")
        if name in Settings.model_fields and name not in CHANGEABLE:
            raise InvalidSettings(f"{name} cannot be changed over HTTP. Set it at the start.")
        if name not in CHANGEABLE:
            hint = f" Did you mean {alike}?" if (alike := most_like(name[:60])) else ""
            raise InvalidSettings(f"There is no setting {name:.60}.{hint}")
        if isinstance(getattr(self._defaults, name), bool) and not isinstance(value, bool | None):
            raise InvalidSettings(f"{name} is true or false, not {value!r:.40}.")
        if isinstance(value, str) and well_formed(value) != value:
            raise InvalidSettings(f"{name} is not valid Unicode: it has half of a character.")

    async def _apply_and_save(self, runtime: Runtime, changes: Mapping[str, Any]) -> None:
        before = runtime.settings
        reset = [name for name, value in changes.items() if value is None]
        defaults = {name: getattr(self._defaults, name) for name in reset}
        after = await runtime.reconfigure(**{**changes, **defaults})
        if after.vault is None or not changes:
            return
        try:
            values = {name: getattr(after, name) for name in changes}
            await runtime._supervisor.run_blocking(partial(save, after.vault, values, reset))
        except Exception as error:
            await runtime.reconfigure(**{name: getattr(before, name) for name in changes})
            status = 409 if isinstance(error, InvalidSettings) else 503
            raise HTTPException(status, f"The change was not made. {describe(error)}") from error
        await self._take_up(runtime, await _read(runtime))


async def _read(runtime: Runtime) -> Layer | str:
    """What the file sets, or why it cannot be read."""
    if (vault := runtime.settings.vault) is None:
        return {}
    try:
        return await runtime._supervisor.run_blocking(partial(read_layer, vault, logger.debug))
    except RuntimeClosed:
        raise
    except (SmartHoleError, OSError) as error:
        return describe(error)


def _changeable(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in CHANGEABLE}


def save(vault: Path, values: Mapping[str, object], reset: Collection[str]) -> None:
    """Those in `reset` are at their default, and so are taken out."""
    rewrite(Folder(vault), SETTINGS_FILE, lambda content: edited(content or b"", values, reset))


def edited(content: bytes, values: Mapping[str, object], reset: Collection[str]) -> bytes:
    """The file with these values, and otherwise as its owner wrote it."""
    spellings = {setting_named(key): key for key in parse(content, SETTINGS_FILE)}
    document = tomlkit.parse(text_of(content))
    for name, value in values.items():
        key = spellings.get(name, name)
        # A line that carries a comment stays, or the comment would go with it.
        old = document.item(key) if key in document else None
        if name not in reset or (isinstance(old, Item) and old.trivia.comment):
            document[key] = _as_toml(value)
        elif old is not None:
            del document[key]
    return content_of(document.as_string(), like=content)


def _as_toml(value: object) -> Item:
    if isinstance(value, bool):
        return tomlkit.item(value)
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        whole = [f"{seconds // size:.0f}{unit}" for unit, size in _UNITS if not seconds % size]
        return tomlkit.item(whole[0] if whole else seconds)
    return _as_string("" if value is None else str(value))


def _as_string(text: str) -> Item:
    """Over several lines where it has them, so that a prompt can be edited in the file."""
    # JSON's escapes are valid in every version of TOML.
    lines = [json.dumps(line, ensure_ascii=False)[1:-1] for line in text.split("\n")]
    escaped = "\n".join(lines).replace("\x7f", r"\u007f")
    return tomlkit.value(f'"""\n{escaped}"""' if len(lines) > 1 else f'"{escaped}"')
