import json
import tomllib
from datetime import timedelta

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smarthole_actors import Settings
from smarthole_actors.settings import DEFAULT_RETROSPECTION_PROMPT
from smarthole_actors.settings_file import SETTINGS_FILE
from smarthole_actors.web.settings import edited
from tests.hosts import entry_ids
from tests.support import real_time
from tests.web.serving import serving

BY_HAND = """\
# My settings
idle-timeout = "10m"   # long enough for tea
colour = 'red'

# Reviews
enableConversationRetrospection = false
"""


@pytest.fixture
def file(vault):
    (vault / SETTINGS_FILE).parent.mkdir(parents=True)
    return vault / SETTINGS_FILE


@real_time
async def test_a_change_applies_at_once_and_outlives_a_restart(with_vault):
    changes = {"enable_conversation_retrospection": True, "idle_timeout": 90, "language": "ko"}
    async with serving(with_vault()) as (client, runtime):
        before = (await client.get("/api/settings")).json()
        after = (await client.patch("/api/settings", json=changes)).json()
        await runtime.ask("ann", "bye")
        await runtime.wait_settled()
    assert before["enable_conversation_retrospection"] is False
    assert before["retrospection_prompt"] == DEFAULT_RETROSPECTION_PROMPT
    assert after == before | changes
    assert len(entry_ids(with_vault())) == 1
    async with serving(with_vault(idle_timeout="5m")) as (client, runtime):
        assert runtime.settings.idle_timeout == timedelta(seconds=90)
        reset = await client.patch("/api/settings", json={"idle_timeout": None})
    assert reset.json()["idle_timeout"] == 300
    saved = (with_vault().vault / SETTINGS_FILE).read_text()
    assert saved == 'enable_conversation_retrospection = true\nlanguage = "ko"\n'


@real_time
async def test_a_change_is_saved_while_the_host_uses_all_its_threads(with_vault, file):
    host_threads = anyio.to_thread.current_default_thread_limiter()
    host_threads.total_tokens = 1
    async with serving(with_vault()) as (client, _), host_threads:
        reply = await client.patch("/api/settings", json={"language": "ko"})
    assert reply.status_code == 200
    assert file.read_text() == 'language = "ko"\n'


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_saving_keeps_comments_other_keys_spelling_and_encoding(encoding, end):
    changes = {
        "idle_timeout": timedelta(hours=2),
        "enable_conversation_retrospection": True,
        "retrospection_prompt": "Be\nbrief",
    }
    after = BY_HAND.replace("10m", "2h").replace("false", "true")
    after += 'retrospection_prompt = """\nBe\nbrief"""\n'
    saved = edited(BY_HAND.replace("\n", end).encode(encoding), changes, [])
    assert saved == after.replace("\n", end).encode(encoding)


def test_a_reset_takes_out_its_line_but_no_comment():
    values = {"idle_timeout": timedelta(minutes=30), "enable_conversation_retrospection": False}
    after = BY_HAND.replace("10m", "30m").replace("enableConversationRetrospection = false\n", "")
    assert edited(BY_HAND.encode(), values, values).decode() == after


@given(st.text("a\"'\\\n\r\t\x00\x1b\x7fé😀 #"), st.sampled_from(["", "a = 1", "a = 1\r\n# end"]))
def test_any_prompt_reads_back_as_it_was(prompt, before):
    saved = edited(before.encode(), {"retrospection_prompt": prompt}, [])
    again = edited(saved, {"idle_timeout": timedelta(seconds=1.5)}, [])
    added = {"retrospection_prompt": prompt, "idle_timeout": 1.5}
    assert tomllib.loads(again.decode()) == tomllib.loads(before) | added


@real_time
async def test_a_refused_change_leaves_everything_as_it_was(with_vault, file):
    file.write_text(BY_HAND)
    settings = with_vault(api_key="sk-secret", base_url="http://127.0.0.1:1/hidden")
    async with serving(settings, fixed={"model": "--model"}) as (client, runtime):
        before = runtime.settings
        for change, status, cause in [
            ({"api_key": "sk-secret-2"}, 422, "api_key cannot be changed over HTTP"),
            ({"base_url": None}, 422, "base_url cannot be changed over HTTP"),
            ({"lesson_rules_file": "x.md"}, 422, "cannot be changed over HTTP"),
            ({"model": "openai:any"}, 409, "model is fixed by --model"),
            ({"idle_timout": 5}, 422, "Did you mean idle_timeout?"),
            ({"idle_timeout": 0}, 422, "longer than zero"),
            ({"retrospection_prompt": " "}, 422, "write a prompt"),
            ({"retrospection_prompt": "\udc80"}, 422, "not valid Unicode"),
            ({"enable_lessons": "no"}, 422, "true or false"),
            ({"retrospection_prompt": "x" * 300_000}, 413, "larger than the limit"),
        ]:
            body = json.dumps({"enable_memories": True} | change)
            answer = await client.patch("/api/settings", content=body)
            assert (answer.status_code, cause in answer.json()["error"]) == (status, True), cause
            assert "sk-secret" not in answer.text
        shown = await client.get("/api/settings")
        assert runtime.settings == before
    assert shown.json()["fixed"] == {"model": "--model"}
    assert "sk-secret" not in shown.text
    assert "hidden" not in shown.text
    assert file.read_text() == BY_HAND


@real_time
async def test_a_change_that_cannot_be_saved_is_taken_back(with_vault, file):
    async with serving(with_vault()) as (client, runtime):
        file.write_text("model = half typed")
        damaged = await client.patch("/api/settings", json={"enable_lessons": True})
        assert file.read_text() == "model = half typed"
        file.write_text("")
        file.chmod(0o444)
        read_only = await client.patch("/api/settings", json={"enable_lessons": True})
        assert runtime.settings.enable_lessons is False
    assert (damaged.status_code, read_only.status_code) == (409, 503)
    assert "not valid TOML" in damaged.json()["error"]
    assert "read-only" in read_only.json()["error"]


@real_time
async def test_changes_at_once_are_all_kept(with_vault, file):
    names = ["enable_flow_state", "enable_struggle_signals", "enable_lessons", "enable_memories"]
    async with serving(with_vault()) as (client, runtime):
        async with anyio.create_task_group() as tasks:
            for name in names:
                tasks.start_soon(lambda name=name: client.patch("/api/settings", json={name: True}))
        assert all(getattr(runtime.settings, name) for name in names)
    assert tomllib.loads(file.read_text()) == dict.fromkeys(names, True)


@real_time
async def test_a_model_without_its_key_is_refused_and_without_a_vault_nothing_is_saved():
    async with serving(Settings()) as (client, _):
        refused = await client.patch("/api/settings", json={"model": "anthropic:any"})
        changed = await client.patch("/api/settings", json={"idle_timeout": "2 hours"})
    assert "set ANTHROPIC_API_KEY" in refused.json()["error"]
    assert changed.json().items() >= {"idle_timeout": 7_200, "saved_in": None}.items()


@real_time
async def test_hand_edits_are_taken_up_with_no_request_and_bad_ones_are_named(
    with_vault, file, monkeypatch
):
    monkeypatch.setattr("smarthole_actors.web.settings.WATCH_SECONDS", 0.01)
    options = {"fixed": {"enable_lessons": "the host"}, "followed": Settings.model_fields}
    async with serving(with_vault(), **options) as (client, runtime):
        file.write_text(
            "language = 'ko'\nidle_timeout = 0\nmailbox_size = 2\nenable_lessons = true"
        )
        while runtime.settings.language != "ko":  # noqa: ASYNC110
            await anyio.sleep(0.01)
        shown = (await client.get("/api/settings")).json()
        assert (shown["idle_timeout"], shown["enable_lessons"]) == (1_800, False)
        timeout, size = shown["problems"]
        assert ("longer than zero" in timeout, "needs a restart" in size) == (True, True)

        file.write_text("language = ")
        shown = (await client.get("/api/settings")).json()
        assert (shown["language"], "not valid TOML" in shown["problems"][0]) == ("ko", True)
        file.write_text("")
        shown = (await client.get("/api/settings")).json()
        assert (shown["language"], shown["problems"]) == (None, [])


@real_time
async def test_a_save_from_a_stale_form_is_refused_but_a_repeated_one_is_not(with_vault, file):
    async def save(expected):
        change = {"language": "de", "expected": {"language": expected}}
        return (await client.patch("/api/settings", json=change)).status_code

    async with serving(with_vault()) as (client, _):
        file.write_text("language = 'ko'\n")
        assert (await save(None), file.read_text()) == (409, "language = 'ko'\n")
        assert [await save("ko"), await save("ko")] == [200, 200]
    assert tomllib.loads(file.read_text()) == {"language": "de"}
