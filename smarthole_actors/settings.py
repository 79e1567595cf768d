"""The runtime's settings. `Settings(...)` reads no file."""

import difflib
import json
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SecretStr,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from smarthole_actors.errors import InvalidSettings

DEFAULT_RETROSPECTION_PROMPT = """\
Review the conversation above for the person who runs this assistant. Find what would have made \
it go better, in these four areas:

- System prompt: an instruction that was missing, unclear or unhelpful.
- Vault knowledge: a fact, folder or naming habit that the assistant did not know.
- Tools: an action that it could not take, or a tool that failed or misled it.
- Workflow: a shorter or safer way to handle this kind of request.

Give at most three findings, the most useful first. For each one, quote the words that show it, \
and name one change to make. Leave out praise, summaries and advice that would fit any \
conversation. If the transcript supports no finding, answer "Nothing to improve."\
"""

LONGEST_DURATION = timedelta(days=36_500)

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400}
_DURATION = re.compile(
    r"(?P<amount>-?\d*\.?\d+)\s*(?P<unit>ms|s(ec(ond)?s?)?|m(in(ute)?s?)?|h((ou)?rs?)?|d(ays?)?)?"
)


def read_duration(value: object) -> timedelta:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.strip().lower())):
        unit = match["unit"] or "s"
        value = float(match["amount"]) * _SECONDS_IN.get(unit, _SECONDS_IN[unit[0]])
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("give seconds, a timedelta, or text such as '90s', '30m' or '7d'")
    if not 0 <= value <= LONGEST_DURATION.total_seconds():
        raise ValueError("it must lie between zero and 100 years")
    return timedelta(seconds=value)


def _not_zero(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("it must be longer than zero")
    return duration


def _read_folder(value: object) -> object:
    if not isinstance(value, str | Path):
        return value
    if not str(value).strip() or "\0" in str(value):
        raise ValueError("name a folder")
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise ValueError("that home folder is not known") from None


def _read_vault_path(value: object) -> object:
    if not isinstance(value, str | Path):
        return value
    path = PureWindowsPath(str(value).strip())  # knows both separators, and drives
    if path.anchor or not path.parts or ".." in path.parts or not str(path).isprintable():
        raise ValueError("give a path inside the vault, starting from its root")
    if path.parts[0].lower() in (".smarthole", ".groundwork", ".git"):
        raise ValueError(f"choose a place outside {path.parts[0]}")
    return path.as_posix()


def _read_model_options(value: object) -> object:
    options = json.loads(value) if isinstance(value, str) else value
    if not isinstance(options, Mapping):
        raise ValueError('give a table of request fields, such as {"temperature": 0.2}')
    if ours := {"model", "messages", "input", "system", "instructions", "stream"} & options.keys():
        raise ValueError(f"the client sets {', '.join(sorted(ours))} itself")
    return dict(options)


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Duration = Annotated[timedelta, BeforeValidator(read_duration)]
Timeout = Annotated[Duration, AfterValidator(_not_zero)]
Count = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_not_a_switch)]
Folder = Annotated[Path, BeforeValidator(_read_folder)]
VaultPath = Annotated[str, BeforeValidator(_read_vault_path)]
ModelOptions = Annotated[dict[str, JsonValue], BeforeValidator(_read_model_options)]
OnBusy = Annotated[Literal["queue", "merge", "interrupt", "reject"], BeforeValidator(_lower_case)]


class Settings(BaseModel):
    """Frozen settings. Durations are given as seconds, a `timedelta` or text such as `"30m"`.

    Raises:
        InvalidSettings: naming each value that cannot be used.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    vault: Folder | None = None
    state_dir: Folder | None = None

    model: str = "offline"
    base_url: str | None = None
    api_key: SecretStr | None = None
    max_output_tokens: Count = 32_000
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    model_options: ModelOptions | None = None

    enable_conversation_retrospection: bool = False
    retrospection_prompt: str = Field(default=DEFAULT_RETROSPECTION_PROMPT, repr=False)
    transcript_budget: Annotated[int, Field(ge=500)] = 100_000
    max_concurrent_reflections: Count = 8

    enable_flow_state: bool = False
    enable_struggle_signals: bool = False
    enable_lessons: bool = False
    enable_memories: bool = False
    language: str | None = None
    struggle_threshold: Annotated[Count, Field(ge=2)] = 3
    lesson_reference_file: VaultPath = "housekeep/reference/lessons.md"
    lesson_rules_file: VaultPath = "CLAUDE.md"
    lesson_skills_folder: VaultPath = "skills"
    use_promoted_rules: bool = False
    memory_scope: Annotated[Literal["key", "user"], BeforeValidator(_lower_case)] = "key"
    memory_budget: Annotated[Count, Field(ge=500)] = 4_000
    embedding_model: str | None = None

    review_workspaces_folder: VaultPath = "workspace"
    review_tasks_folder: VaultPath = "tasks"
    review_journal_folder: VaultPath | None = None
    review_daily_reports_folder: VaultPath = "reports/daily"

    idle_timeout: Timeout = timedelta(minutes=30)
    turn_timeout: Timeout = timedelta(minutes=10)
    reflection_timeout: Timeout = timedelta(minutes=5)
    shutdown_grace: Duration = timedelta(seconds=10)
    dedupe_window: Duration = timedelta(days=7)
    retry_for: Duration = timedelta(days=3)
    approval_timeout: Timeout = timedelta(days=7)
    lock_timeout: Duration = timedelta(0)

    mailbox_size: Count = 64
    max_message_bytes: Count = 1024 * 1024
    on_busy: OnBusy = "queue"
    merge_window: Duration = timedelta(seconds=1)
    max_concurrent_turns: Count | None = None

    retention_count: Count | None = 1_000
    retention_age: Timeout | None = None

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as invalid:
            problems = [_explain(problem) for problem in invalid.errors()]
        else:
            problems = []
            if self.state_dir and not self.vault:
                problems.append("Setting state_dir needs a vault: name one, or leave it out.")
            if self.lesson_reference_file.lower() == self.lesson_rules_file.lower():
                problems.append(
                    "Settings lesson_reference_file and lesson_rules_file must differ, since only "
                    "the second waits for approval."
                )
        # Raised out here so that it carries no pydantic error, which would hold the API key.
        if problems:
            raise InvalidSettings(" ".join(problems))

    def replace(self, **changes: Any) -> "Settings":
        """A validated copy with some values changed."""
        return Settings(**{**dict(self), **changes})

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: str) -> str:
        provider, _, name = (part.strip() for part in model.partition(":"))
        if provider.lower() == "offline" and not name:
            return "offline"
        if provider.lower() in ("anthropic", "openai") and name:
            return f"{provider.lower()}:{name}"
        raise ValueError(
            "use 'offline', 'anthropic:NAME', or 'openai:NAME' for a compatible server"
        )

    @field_validator("embedding_model")
    @classmethod
    def _check_embedding_model(cls, model: str | None) -> str | None:
        provider, _, name = (part.strip() for part in (model or "").partition(":"))
        if (provider or name) and not (provider.lower() == "openai" and name):
            raise ValueError("use 'openai:NAME', for any server that has /v1/embeddings")
        return f"openai:{name}" if name else None

    @field_validator("base_url")
    @classmethod
    def _check_base_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give a whole address, such as 'http://localhost:11434/v1'")
        if parts.password is not None:
            raise ValueError("leave the password out of the address, and use api_key")
        return url.strip().rstrip("/")

    @field_validator("language")
    @classmethod
    def _check_language(cls, language: str | None) -> str | None:
        language = (language or "").strip()
        if len(language) > 60 or not language.isprintable():
            raise ValueError("give a language's name or code, such as 'Korean' or 'ko'")
        return language or None

    @field_validator("retrospection_prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if not prompt.strip():
            raise ValueError("write a prompt, or leave the setting out for the default")
        return prompt


def _explain(problem: ErrorDetails) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        alike = difflib.get_close_matches(name, Settings.model_fields, n=1)
        return f"There is no setting {name}." + (f" Did you mean {alike[0]}?" if alike else "")
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    value = "that" if name in ("api_key", "base_url") else f"{problem['input']!r:.60}"
    return f"Setting {name} cannot be {value}: {reason}."


WITHHELD_KEY = "withheld-from-unconfirmed-address"
"""The `api_key` that an address gets while only the vault's file names it."""

# These name what is already open or counting, or say where the API key is sent.
FIXED_AT_START = frozenset(
    {
        "api_key",
        "base_url",
        "dedupe_window",
        "embedding_model",
        "lock_timeout",
        "mailbox_size",
        "max_concurrent_reflections",
        "max_concurrent_turns",
        "retention_age",
        "retention_count",
        "state_dir",
        "turn_timeout",
        "vault",
    }
)
MODEL_SETTINGS = frozenset({"model", "max_output_tokens", "max_tokens_field", "model_options"})


def changed_names(before: Settings, after: Settings) -> set[str]:
    return {name for name, value in after if value != getattr(before, name)}


def reconfigured(
    first: Settings, current: Settings, changes: Mapping[str, Any], *, own_model: bool
) -> Settings:
    """`current` with `changes`, for a runtime that was opened with `first`."""
    settings = current.replace(**changes)
    names = changed_names(current, settings)
    if fixed := sorted(names & FIXED_AT_START):
        raise InvalidSettings(f"To change {', '.join(fixed)}, open the runtime again.")
    if own_model and names & MODEL_SETTINGS:
        raise InvalidSettings("The model cannot be changed: open_runtime was given its own.")
    providers = {each.model.partition(":")[0] for each in (first, settings)} - {"offline"}
    if (first.api_key or first.base_url) and len(providers) > 1:
        raise InvalidSettings(
            f"The API key or address that was given at the start is for {first.model}, and "
            "another provider would get the wrong key. To change the provider, start again with "
            "the new model, and with its own key and address or with none."
        )
    return settings
