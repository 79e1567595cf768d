import os
from datetime import timedelta

import pytest

from smarthole_actors import InvalidSettings
from smarthole_actors.cli.options import load_settings
from smarthole_actors.settings_file import SETTINGS_FILE


@pytest.fixture
def load(vault, monkeypatch):
    """Settings from a file's content, variables and flags."""
    for name in [name for name in os.environ if name.startswith("SMARTHOLE_")]:
        monkeypatch.delenv(name)

    def load(content="", variables=None, **flags):
        (vault / SETTINGS_FILE).parent.mkdir(parents=True)
        (vault / SETTINGS_FILE).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        for name, value in {"VAULT": str(vault), **(variables or {})}.items():
            monkeypatch.setenv(f"SMARTHOLE_{name}", value)
        return load_settings(**flags)

    return load


def test_flags_beat_variables_and_variables_beat_the_file(load):
    settings = load(
        "idle_timeout = 1\nturn_timeout = 1\nshutdown_grace = 1\nmailbox_size = 'overruled'",
        {"IDLE_TIMEOUT": "2", "TURN_TIMEOUT": "2m", "SHUTDOWN_GRACE": " ", "MAILBOX_SIZE": "5"},
        idle_timeout="3h",
        turn_timeout=None,
    )
    assert settings.idle_timeout == timedelta(hours=3)
    assert settings.turn_timeout == timedelta(minutes=2)
    assert settings.shutdown_grace == timedelta(seconds=1)
    assert settings.mailbox_size == 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_as_people_save_and_spell_it(load, vault, encoding):
    text = (
        "enableConversationRetrospection = true\r\nstate-dir = 'état'\r\nretention_count = 'None'"
    )
    settings = load(text.encode(encoding))
    assert settings.enable_conversation_retrospection
    assert settings.state_dir == vault / "état"
    assert settings.retention_count is None


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("idle_timeout = 'soon'", "Setting idle_timeout cannot be 'soon'"),
        ("idle_timout = 5", "Did you mean idle_timeout?"),
        ("idle_timeout = 5\nidleTimeout = 6", "sets idle_timeout twice"),
        ("model = offline", "line 1"),
        (b"model = 'openai:caf\xe9'", "Save it again as UTF-8"),
        ("state_dir = ''", "name a folder"),
        ("api_key = 'sk-secret'", "Set SMARTHOLE_API_KEY"),
        ("anthropicApiKey = 'sk-secret'", "Set SMARTHOLE_API_KEY"),
        ("[model]\napi_key = 'sk-secret'", "at the top level"),
    ],
)
def test_a_fault_in_the_file_names_the_file(load, content, problem):
    with pytest.raises(InvalidSettings, match=r"settings\.toml") as caught:
        load(content)
    assert problem in str(caught.value)
    assert "sk-secret" not in str(caught.value)


def test_a_fault_in_a_variable_names_the_variable(load):
    with pytest.raises(InvalidSettings, match="In SMARTHOLE_ON_BUSY: "):
        load(variables={"ON_BUSY": "panic"})


def test_what_is_passed_over_gets_a_warning(load, capsys):
    load("colour = 'red'", {"IDLE_TIMOUT": "5", "LIVE_URL": "another program's"})
    misspelled, unknown = capsys.readouterr().err.splitlines()
    assert "Did you mean SMARTHOLE_IDLE_TIMEOUT?" in misspelled
    assert unknown.startswith("colour in ")
