"""Which settings a running runtime can take over."""

from collections.abc import Mapping
from typing import Any

from smarthole_actors.errors import InvalidSettings
from smarthole_actors.settings import Settings

# These name what is already open or counting, or say where the API key is sent.
FIXED_AT_START = frozenset(
    {
        "api_key",
        "base_url",
        "dedupe_window",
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
MODEL_SETTINGS = frozenset({"model", "max_output_tokens", "max_tokens_field"})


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
            f"The api_key or base_url was given for {first.model}, and another provider would get "
            "the wrong key. Open the runtime again to change the provider."
        )
    return settings
