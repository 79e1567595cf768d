import re

import pytest
from playwright.sync_api import expect

from tests.cli.harness import entries
from tests.llm.fake_server import Fail, Hang, Say
from tests.web.browser.parties import PHONE, box, bubbles, button, check_looks, exchange, send

pytestmark = pytest.mark.browser

FORMATTED = """\
## This week

You have **two** things left in `Lists/Shopping.md`:

- [x] oat milk
- [ ] coffee

| Day | Meal | Minutes |
|---|---|--:|
| Monday | Lentil soup | 35 |
| Tuesday | Risotto | 40 |

> Soak the lentils the night before.

```sh
grep -ril --include='*.md' "lentil" ~/notes/Recipes ~/notes/Journal | sort | head -n 20
```
"""


def test_a_reply_streams_as_markdown_with_its_tool_calls_folded(page, script, vault):
    check_looks(page, "empty")
    calls = [
        ("read_file", {"path": "Shopping.md"}),
        ("write_file", {"path": "Lists/Shopping.md", "content": "- coffee\n"}),
    ]
    script.replies.append(Say("Let me *look*.", calls))
    finish = script.hold(script.replies, FORMATTED)
    send(page, "Add coffee, and show me this week")

    reply = page.get_by_role("article", name="Assistant")
    expect(reply.locator("em")).to_have_text("look")
    summary = reply.get_by_text("2 tool calls")
    expect(summary).to_be_visible()
    expect(reply.get_by_text("Lists/Shopping.md")).to_be_hidden()
    expect(page.locator("#chat-status")).to_have_text("Replying…")
    summary.click()
    reply.get_by_text("Shopping.md", exact=True).click()
    check_looks(page, "streaming")

    finish()
    expect(reply.locator("td").first).to_have_text("Monday")
    expect(reply.locator("pre").last).to_contain_text("grep -ril")
    expect(reply.get_by_role("checkbox", checked=True)).to_have_count(1)
    expect(page.locator("#chat-status")).to_have_text("Goes idle in 30 min")
    expect(reply.get_by_text("There is no file Shopping.md")).to_be_visible()  # Still unfolded.
    assert (vault / "Lists/Shopping.md").read_text() == "- coffee\n"
    summary.click()
    expect(button(page, "Latest")).to_be_hidden()
    check_looks(page, "reply")


def test_text_from_users_and_models_stays_text(page, script, served):
    elsewhere = script.server.url
    hostile = (
        f'<img src="{elsewhere}/a.png" onerror="window.ran = 1"><script>window.ran = 1</script>\n\n'
        f"![leak]({elsewhere}/b.png) [one](javascript:window.ran=1) [two](JaVa&#83;cript:1) "
        "[three](data:text/html,x) [four](//localhost/) [five](api/settings) <javascript:1> "
        f"Shopping.md [safe]({elsewhere}/c)"
    )
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
    script.replies.extend([Say(calls=[("read_file", {"path": hostile})]), hostile])
    script.reviews.append(f"Title: <b>Bold</b>\n\n{hostile}")
    exchange(page, hostile)
    page.locator(".tools > summary").click()
    page.locator(".tool > summary").click()
    button(page, "End conversation").click()

    expect(bubbles(page)).to_contain_text(["<script>window.ran = 1</script>"] * 3)
    expect(page.locator("#contents")).to_contain_text("<b>Bold</b>")
    expect(page.locator("#timeline, #contents").locator("img, script, b")).to_have_count(0)
    links = page.locator(".conversation a")
    expect(links).to_have_text([f"{elsewhere}/a.png", "Image: leak", "safe"] * 2)
    expect(links.first).to_have_attribute("rel", "noopener noreferrer")
    assert page.evaluate("window.ran") is None
    assert [url for url in requested if not url.startswith(served.url)] == []


def test_the_policy_stops_what_the_page_might_let_through(browser, served, script):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(served.link)
        with page.expect_console_message(lambda said: "img-src" in said.text):
            page.evaluate("url => { new Image().src = url }", f"{script.server.url}/a.png")
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_stop_keeps_what_was_said_and_queued_mail_goes_on(page, script):
    script.replies.extend([Hang("Half "), Fail(401, "The key was revoked")])
    send(page, "Tell me a long story")
    expect(bubbles(page)).to_have_text(["Tell me a long story", "Half"])
    page.reload()
    expect(bubbles(page)).to_have_text(["Tell me a long story", "Half"])
    send(page, "And another")
    expect(page.get_by_text("Queued", exact=True)).to_be_visible()
    check_looks(page, "queued")
    button(page, "Stop").click()
    for _ in ("as it happens", "from the history"):
        expect(page.locator(".assistant")).to_contain_text(["Stopped", "The key was revoked"])
        expect(bubbles(page)).to_have_text(["Tell me a long story", "Half", "And another"])
        expect(button(page, "Stop")).to_be_hidden()
        check_looks(page, "failed")
        page.reload()
    button(page, "Try again").click()
    expect(bubbles(page).last).to_contain_text("re ")
    expect(page.get_by_role("article", name="You").last).to_contain_text("And another")
    expect(button(page, "Try again")).to_be_hidden()


def test_a_double_click_on_send_does_not_stop_the_reply(page, script):
    finish = script.hold(script.replies, "Whole")
    box(page).fill("Hello")
    button(page, "Send").hover()
    page.mouse.down()
    page.mouse.up()
    expect(button(page, "Stop")).to_be_visible()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    send(page, "Queued behind any stop")
    expect(page.get_by_text("Queued", exact=True)).to_be_visible()
    finish()
    expect(bubbles(page).nth(1)).to_have_text("Whole")


def test_a_late_retrospection_lands_below_its_own_conversation(page, script, served, vault):
    served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
    review = "**Vault knowledge.** It looked for `Shopping.md` at the top. Lists are in `Lists/`."
    finish = script.hold(script.reviews, f"Title: Adding coffee to the list\n\n{review}")
    script.replies.extend(["Added.", Say("Bye!", [("end_conversation", {})]), ""])
    exchange(page, "Add coffee")
    exchange(page, "Thanks")
    expect(page.get_by_text("Conversation ended at")).to_be_visible()
    expect(button(page, "End conversation")).to_be_disabled()
    exchange(page, "New topic")
    expect(page.locator(".retrospection")).to_have_count(0)

    finish()
    order = ["Add coffee", "Added.", "Thanks", "Bye!", "Vault knowledge", "New topic", "re New"]
    for _ in ("as it happens", "from the history"):
        expect(bubbles(page)).to_contain_text(order)
        bubble = page.locator(".conversation:first-child .assistant + .retrospection")
        expect(bubble).to_contain_text("Adding coffee to the list")
        expect(bubble).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
        expect(page.locator("#contents button")).to_have_text(["New topic", re.compile("^Adding")])
        check_looks(page, "retrospection")
        page.reload()
    assert len(entries(vault)) == 1


def test_a_failed_review_shows_on_the_learning_page_and_not_in_the_chat(page, script, served):
    served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
    script.reviews.append(Fail(400, "The key was revoked"))
    exchange(page, "Hello")
    button(page, "End conversation").click()
    page.get_by_role("link", name="Learning").click()
    expect(page.locator("#job-list")).to_contain_text("The key was revoked")
    expect(page.locator("#learning-count")).to_have_text("1")
    expect(page.locator("#chat")).not_to_contain_text("was revoked")
    check_looks(page, "failed-review")
    button(page, "Retry").click()
    page.get_by_role("link", name="Back to the chat").click()
    expect(bubbles(page)).to_have_text(["Hello", "re Hello", "Nothing to improve."])


def test_an_idle_conversation_counts_down_and_ends_by_itself(page, served):
    served.call("PATCH", "settings", {"idle_timeout": 3, "enable_conversation_retrospection": True})
    send(page, "Hello")
    expect(page.locator("#chat-status")).to_have_text(re.compile("Goes idle in [123] s"))
    expect(page.get_by_text("Went idle and ended")).to_be_visible()
    expect(page.get_by_role("article", name="Retrospection")).to_contain_text("Nothing to improve")


def test_earlier_conversations_and_a_review_that_arrives_out_of_sight(visit, served, script):
    for number in range(22):
        if number == 21:
            served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
            finish = script.hold(script.reviews, "Title: Last\n\nToo short.")
        served.call("POST", "chats/web/messages", {"text": f"Topic {number}"})
        served.call("POST", "chats/web/end")
    page = visit(served.link)
    expect(page.get_by_text("re Topic 21", exact=True)).to_be_in_viewport()
    expect(page.locator(".conversation")).to_have_count(20)
    expect(button(page, "Show earlier")).to_be_visible()
    button(page, "Show earlier conversations").click()
    expect(page.locator(".conversation")).to_have_count(22)
    expect(page.get_by_text("re Topic 2", exact=True)).to_be_in_viewport()
    button(page, "Topic 0").click()
    expect(page.get_by_text("re Topic 0", exact=True)).to_be_in_viewport()

    finish()
    expect(button(page, "New retrospection")).to_be_visible()
    expect(page.get_by_text("re Topic 0", exact=True)).to_be_in_viewport()
    check_looks(page, "earlier")
    button(page, "New retrospection").click()
    expect(page.get_by_text("Too short.")).to_be_in_viewport()
    expect(button(page, "New retrospection")).to_be_hidden()


def test_the_keyboard_alone_is_enough(page, script):
    keys = page.keyboard
    script.replies.append(Hang("Half "))
    expect(box(page)).to_be_focused()
    keys.press("Enter")
    keys.type("One")
    keys.press("Shift+Enter")
    keys.type("Two")
    keys.press("Enter")
    expect(bubbles(page)).to_have_text(["One\nTwo", "Half"])
    keys.press("Escape")
    expect(page.get_by_text("Stopped")).to_be_visible()

    def tab_to(target, key):
        for _ in range(12):
            keys.press(key)
            if target.evaluate("node => node === document.activeElement"):
                return
        pytest.fail(f"{target} cannot be reached")

    for _ in ("Attach files", "End conversation"):  # However many messages there are.
        keys.press("Shift+Tab")
    expect(button(page, "End conversation")).to_be_focused()
    keys.press("Enter")
    expect(page.get_by_text("Conversation ended at")).to_be_visible()
    tab_to(page.get_by_role("link", name="Settings", exact=True), "Tab")
    keys.press("Enter")
    expect(switch := page.get_by_role("switch", name="Retrospection")).to_be_visible()
    tab_to(switch, "Tab")
    keys.press("Space")
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    expect(switch).to_be_checked()


def test_on_a_phone_in_the_dark(visit, served, script):
    page = visit(served.link, viewport=PHONE, is_mobile=True, has_touch=True, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(25, 27, 26)")
    box(page).fill("w" * 300)
    box(page).press("Enter")  # A new line, here.
    button(page, "Send").tap()
    expect(bubbles(page)).to_have_count(2)
    expect(button(page, "This went well")).to_be_visible()  # No button comes or goes after it.
    heights = page.locator("button:visible").evaluate_all("all => all.map(it => it.offsetHeight)")
    assert min(heights) >= 44
    served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
    script.reviews.append("Title: Long\n\n" + "A finding.\n\n" * 40)
    button(page, "End conversation").tap()
    expect(page.locator(".retrospection header")).to_be_in_viewport()
    expect(settings := page.get_by_role("link", name="Settings", exact=True)).to_be_hidden()
    button(page, "Conversations").tap()
    for key in ["Tab"] * 8 + ["Shift+Tab"] * 8:
        page.keyboard.press(key)
        expect(page.locator("#sidebar:focus-within")).to_be_visible()
    check_looks(page, "drawer")
    settings.tap()
    expect(page.get_by_role("switch", name="Retrospection")).to_be_in_viewport()
    expect(settings).to_be_hidden()
