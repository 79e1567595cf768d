import tomllib

import pytest
from playwright.sync_api import expect

from smarthole_actors.settings import DEFAULT_RETROSPECTION_PROMPT
from smarthole_actors.settings_file import SETTINGS_FILE
from tests.web.browser.parties import box, button, check_looks, exchange, lose_the_answer
from tests.web.serving import serve

pytestmark = pytest.mark.browser

SWITCHES = {
    "Retrospection": "enable_conversation_retrospection",
    "Flow state": "enable_flow_state",
    "Struggle signals": "enable_struggle_signals",
    "Lessons": "enable_lessons",
    "Memories": "enable_memories",
}


def open_settings(page):
    page.get_by_role("link", name="Settings", exact=True).click()
    expect(page.get_by_role("heading", name="Conversation", exact=True)).to_be_visible()


def row(page, name):
    return page.locator(f"[data-setting={name}]")


def saving(page):
    return page.expect_response(lambda response: response.request.method == "PATCH")


def save(page, name, control="Save"):
    with saving(page):
        button(row(page, name), control).click()


def test_changes_reach_the_running_runtime_and_the_file(page, script, vault):
    file = vault / SETTINGS_FILE
    file.write_text("# Mine\nturn_timeout = '5m'  # slow model\n")
    open_settings(page)
    prompt = page.get_by_label("Retrospection prompt")
    expect(prompt).to_have_value(DEFAULT_RETROSPECTION_PROMPT)
    prompt.fill("Name one thing\nto do better.")
    with saving(page):  # Must not undo what is typed but not yet saved.
        page.get_by_role("switch", name="Retrospection").check()
    save(page, "retrospection_prompt")
    page.get_by_label("Idle timeout").fill("3")
    page.get_by_label("Unit of time").select_option("hours")
    save(page, "idle_timeout")
    check_looks(page, "settings-saved")
    assert file.read_text() == (
        "# Mine\nturn_timeout = '5m'  # slow model\nenable_conversation_retrospection = true\n"
        'retrospection_prompt = """\nName one thing\nto do better."""\nidle_timeout = "3h"\n'
    )

    page.get_by_role("link", name="Back to the chat").click()
    exchange(page, "Hello")
    expect(page.locator("#chat-status")).to_have_text("Goes idle in 3 hours")
    button(page, "End conversation").click()
    expect(page.get_by_role("article", name="Retrospection")).to_be_visible()
    assert script.server.requests[-1].body["messages"][-1]["content"].endswith("to do better.")

    open_settings(page)
    prompt.fill("Name")
    save(page, "retrospection_prompt", "Reset to default")
    expect(prompt).to_have_value(DEFAULT_RETROSPECTION_PROMPT)
    assert "retrospection_prompt" not in file.read_text()
    page.reload()
    save(page, "retrospection_prompt", "Undo reset")
    expect(prompt).to_have_value("Name")
    assert "to do better" in file.read_text()


def test_a_hand_edit_shows_and_a_stale_form_cannot_overwrite_it(page, vault):
    file = vault / SETTINGS_FILE
    open_settings(page)
    page.get_by_label("Idle timeout").fill("45")
    file.write_text("idle_timeout = '2h'\nlanguage = 'Korean'\n")
    expect(page.get_by_label("Language")).to_have_value("Korean")
    save(page, "idle_timeout")
    expect(row(page, "idle_timeout").get_by_role("alert")).to_contain_text("changed to “2 hours”")
    assert "2h" in file.read_text()
    check_looks(page, "settings-stale")
    save(page, "idle_timeout")
    assert "45m" in file.read_text()


def test_a_switch_agrees_with_the_file_when_the_answer_to_its_save_is_lost(page, vault):
    def lose_patches(route):
        return lose_the_answer(route) if route.request.method == "PATCH" else route.continue_()

    open_settings(page)
    page.route("**/api/settings", lose_patches)
    page.get_by_role("switch", name="Lessons").click()
    expect(row(page, "enable_lessons").get_by_role("status")).to_have_text("Saved")
    expect(page.get_by_role("switch", name="Lessons")).to_be_checked()
    assert "enable_lessons = true" in (vault / SETTINGS_FILE).read_text()


def test_each_switch_starts_off_and_shows_in_another_tab(page, served, vault):
    open_settings(page)
    other = page.context.new_page()
    other.goto(f"{served.url}#settings")
    for label, name in SWITCHES.items():
        expect(other.get_by_role("switch", name=label)).not_to_be_checked()
        page.get_by_role("switch", name=label).check()
        expect(other.get_by_role("switch", name=label)).to_be_checked()
        assert tomllib.loads((vault / SETTINGS_FILE).read_text())[name] is True
    page.get_by_label("Language").fill("Korean")
    page.keyboard.press("Enter")
    expect(other.get_by_label("Language")).to_have_value("Korean")
    check_looks(page, "settings-learning")


def test_a_fixed_setting_and_a_refused_change_say_why(visit, shell, script, vault):
    page = visit(serve(shell, "--no-retrospection", SMARTHOLE_API_KEY="sk-secret").link)
    open_settings(page)
    expect(page.get_by_role("switch", name="Retrospection")).to_be_disabled()
    expect(page.get_by_text("Fixed by --no-retrospection")).to_be_visible()
    expect(page.get_by_label("Model name")).to_be_disabled()
    expect(row(page, "model")).to_contain_text("Fixed by SMARTHOLE_MODEL")
    assert "sk-secret" not in page.content()
    page.get_by_label("Idle timeout").fill("0")
    save(page, "idle_timeout")
    expect(row(page, "idle_timeout").get_by_role("alert")).to_have_text(
        "Not saved: it must be longer than zero."
    )
    check_looks(page, "settings-fixed")

    (vault / SETTINGS_FILE).write_text("half = ")
    page.get_by_role("switch", name="Lessons").click()
    expect(row(page, "enable_lessons").get_by_role("alert")).to_contain_text("not valid TOML")
    expect(page.get_by_role("switch", name="Lessons")).not_to_be_checked()


def test_with_no_model_the_page_says_how_to_set_one(visit, shell, script, vault):
    del shell.env["SMARTHOLE_MODEL"]
    page = visit(serve(shell).link)
    expect(page.get_by_text(f"--vault {vault} --model anthropic:")).to_be_visible()
    expect(box(page)).to_be_disabled()
    check_looks(page, "no-model")
    page.get_by_role("link", name="name the model in Settings").click()
    page.get_by_label("Provider and model").select_option("openai")
    page.get_by_label("Model name").fill("openai:small:8b")
    save(page, "model")
    page.go_back()
    expect(page.get_by_text("Choose a model to start")).to_be_hidden()
    exchange(page, "Hello")
    assert script.server.requests[0].body["model"] == "small:8b"


def test_without_a_vault_or_a_key_the_page_says_what_that_rules_out(visit, shell, script):
    del shell.env["SMARTHOLE_VAULT"], shell.env["SMARTHOLE_MODEL"], shell.env["SMARTHOLE_BASE_URL"]
    page = visit(serve(shell).link)
    expect(page.get_by_text("Nothing is saved")).to_be_visible()
    check_looks(page, "unsaved")
    open_settings(page)
    expect(page.get_by_text("changes last until the server stops")).to_be_visible()
    expect(page.get_by_role("switch", name="Memories")).to_be_disabled()
    expect(page.get_by_role("switch", name="Flow state")).to_be_enabled()
    page.get_by_label("Provider and model").select_option("anthropic")
    page.get_by_label("Model name").fill("any")
    save(page, "model")
    expect(row(page, "model").get_by_role("alert")).to_have_text(
        "Not saved: this model needs an API key. Start the server again with ANTHROPIC_API_KEY set."
    )
