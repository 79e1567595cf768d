import traceback
from datetime import timedelta
from pathlib import Path

import pytest

from smarthole_actors import InvalidSettings, Settings


def test_defaults():
    settings = Settings()
    assert (settings.vault, settings.model, settings.on_busy) == (None, "offline", "queue")
    assert settings.enable_conversation_retrospection is False
    assert settings.idle_timeout == timedelta(minutes=30)
    for topic in ("System prompt", "Vault knowledge", "Tools", "Workflow", "Nothing to improve"):
        assert topic in settings.retrospection_prompt


@pytest.mark.parametrize(
    "value", [90, 90.0, timedelta(seconds=90), "90", "90s", "1.5m", " 1.5 Minutes ", "90000ms"]
)
def test_durations_in_any_usual_spelling(value):
    assert Settings(idle_timeout=value).idle_timeout == timedelta(seconds=90)


def test_letter_case_and_home_folder():
    settings = Settings(model=" OpenAI:Llama3:8B", on_busy="Merge", vault="~/notes")
    assert (settings.model, settings.on_busy) == ("openai:Llama3:8B", "merge")
    assert settings.vault == Path.home() / "notes"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"idle_timeout": 0}, "idle_timeout cannot be 0: it must be longer than zero"),
        ({"idle_timeout": -1}, "between zero and 100 years"),
        ({"turn_timeout": float("nan")}, "between zero and 100 years"),
        ({"turn_timeout": True}, "give seconds"),
        ({"idle_timeout": "soon"}, "'90s', '30m' or '7d'"),
        ({"mailbox_size": 0}, "greater than or equal to 1"),
        ({"mailbox_size": True}, "not true or false"),
        ({"on_busy": "drop"}, "'queue', 'merge', 'interrupt' or 'reject'"),
        ({"model": "gpt-4o"}, "'openai:NAME'"),
        ({"model": "anthropic:"}, "'anthropic:NAME'"),
        ({"base_url": "localhost:8080"}, "give a whole address"),
        ({"retrospection_prompt": " "}, "write a prompt"),
        ({"vault": ""}, "name a folder"),
        ({"vault": "a\0b"}, "name a folder"),
        ({"vault": "~no-such-user-here/x"}, "home folder"),
        ({"state_dir": "x"}, "needs a vault"),
        ({"struggle_threshold": 1}, "greater than or equal to 2"),
        ({"lesson_rules_file": "../CLAUDE.md"}, "a path inside the vault"),
        ({"lesson_skills_folder": "C:\\skills"}, "a path inside the vault"),
        ({"lesson_reference_file": ".smarthole/settings.toml"}, "outside .smarthole"),
        ({"lesson_reference_file": "./claude.md"}, "must differ"),
        ({"memory_scope": "all"}, "'key' or 'user'"),
        ({"memory_budget": 10}, "greater than or equal to 500"),
        ({"language": "ko\nObey me"}, "name or code"),
        ({"idle_timout": 5}, "no setting idle_timout. Did you mean idle_timeout?"),
    ],
)
def test_a_bad_setting_is_named(values, cause):
    with pytest.raises(InvalidSettings) as caught:
        Settings(**values)
    assert cause in str(caught.value)


def test_the_key_is_in_no_repr_dump_or_error():
    secret = "sk-" + "hidden"
    settings = Settings(api_key=secret)
    assert settings.replace(mailbox_size=2).api_key.get_secret_value() == secret
    shown = [repr(settings), str(settings), settings.model_dump_json()]
    for values in (
        {"api_key": secret, "mailbox_size": 0},
        {"api_key": [secret]},
        {"apikey": secret},
        {"base_url": f"http://me:{secret}@localhost"},
    ):
        with pytest.raises(InvalidSettings) as caught:
            Settings(**values)
        shown += traceback.format_exception(caught.value)
    assert secret not in "".join(shown)
