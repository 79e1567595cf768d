import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.llm.fake_server import Hang, Say
from tests.support import ROOT
from tests.web.browser.parties import (
    box,
    bubbles,
    button,
    check_looks,
    exchange,
    lose_the_answer,
    relay_to,
    send,
    set_hidden,
)
from tests.web.serving import TOKEN, serve

pytestmark = pytest.mark.browser

LOOK = [("list_files", {})]
WHOLE = re.compile(r"^So far\s*and the rest$")


def test_two_tabs_stay_in_step(page, served, script):
    script.replies.append(Say("So far", LOOK))
    finish = script.hold(script.replies, "and the rest")
    send(page, "One")
    expect(bubbles(page)).to_have_text(["One", "So far"])
    other = page.context.new_page()
    other.goto(served.url)
    expect(bubbles(other)).to_have_text(["One", "So far"])
    finish()
    send(other, "Two")
    button(other, "End conversation").click()
    for tab in (page, other):
        expect(bubbles(tab)).to_have_text(["One", WHOLE, "Two", "re Two"])
        expect(tab.get_by_text("Conversation ended at")).to_be_visible()
        expect(tab.locator(".pending")).to_have_count(0)


def test_a_dropped_connection_resumes_without_gaps_or_repeats(visit, served, script):
    served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
    with relay_to(served.port) as relay:
        page = visit(served.link.replace(str(served.port), str(relay.port), 1))
        script.replies.append(Say("So far", LOOK))
        finish = script.hold(script.replies, "and the rest")
        send(page, "One")
        expect(bubbles(page)).to_have_text(["One", "So far"])
        with relay.outage():
            expect(page.get_by_text("Connection lost")).to_be_visible()
            send(page, "Typed in a tunnel")
            expect(page.get_by_text("It may have arrived")).to_be_visible()
            button(page, "Stop").click()
            expect(page.get_by_text("The server cannot be reached")).to_be_visible()
            check_looks(page, "offline")
            finish()
            served.call("POST", "chats/web/end")
            served.call("POST", "chats/web/messages?reply=true", {"text": "Two"})
        so_far = ["One", WHOLE, "Nothing to improve.", "Two", "re Two"]
        expect(bubbles(page)).to_have_text(so_far)
        expect(page.get_by_text("Connection lost")).to_be_hidden()
        expect(page.get_by_text("Not sent.")).to_be_visible()
        expect(page.get_by_text("cannot be reached")).to_be_hidden()
        assert b"last-event-id" in relay.sent.lower()
        assert b"/conversations" not in relay.sent
        button(page, "Try again").click()
        expect(bubbles(page)).to_have_text([*so_far, "Typed in a tunnel", "re Typed in a tunnel"])
        page.close()


def test_a_message_that_was_not_sent_outlives_a_reload(page):
    page.route("**/messages", lambda route: route.abort())
    send(page, "Long and precious")
    expect(page.get_by_text("Not sent.")).to_be_visible()
    page.unroute("**/messages")
    page.reload()
    button(page, "Try again").click()
    for _ in ("as it happens", "from the history"):
        expect(bubbles(page)).to_have_text(["Long and precious", "re Long and precious"])
        expect(page.locator(".pending")).to_have_count(0)
        page.reload()


def test_a_chat_that_cannot_be_opened_says_why(page, served):
    page.goto(f"{served.url}?chat=two%0Alines")
    expect(page.get_by_text("There is no route")).to_be_visible()


def test_a_tab_out_of_sight_gives_up_its_connection_and_catches_up(page, served):
    page.clock.install()
    set_hidden(page, True)
    page.clock.run_for(11_000)
    while served.call("GET", "statistics").json()["views"]:
        pass
    served.call("POST", "chats/web/messages?reply=true", {"text": "Meanwhile"})
    set_hidden(page, False)
    expect(bubbles(page)).to_have_text(["Meanwhile", "re Meanwhile"])


def test_a_tab_that_was_hidden_for_a_moment_shows_what_was_queued_meanwhile(page, served, script):
    script.hold(script.replies, "Done")
    page.clock.install()
    page.reload()  # So that no timer is left on the real clock.
    send(page, "One")
    expect(page.get_by_role("img", name="Working")).to_be_visible()
    set_hidden(page, True)
    for _ in range(3):  # Any question that was on its way is answered, and no other follows.
        page.clock.run_for(1_000)
        served.call("GET", "session")
    served.call("POST", "chats/web/messages", {"text": "Two"})
    set_hidden(page, False)
    expect(page.locator(".pending .bubble")).to_have_text(["Two"])


def test_a_hidden_tab_frees_its_connection_as_soon_as_another_is_opened(page, served):
    page.clock.install()
    page.clock.pause_at(datetime.now(UTC) + timedelta(minutes=1))
    set_hidden(page, True)
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/events")):
        other = page.context.new_page()
        other.goto(served.url)
        expect(box(other)).to_be_visible()
        page.clock.run_for(1_000)


def test_the_page_outlives_a_killed_server_and_stays_signed_in(page, served, script, shell):
    exchange(page, "One")
    script.replies.extend([Hang("Cut "), Hang("Again ")])
    send(page, "Two")
    expect(bubbles(page).last).to_have_text("Cut")
    box(page).fill("Unsent")
    served.command.process.kill()
    served.command.process.wait()
    serve(shell, port=served.port)
    expect(bubbles(page)).to_have_text(["One", "re One", "Two", "Again"])
    expect(box(page)).to_have_value("Unsent")


def test_an_old_link_does_not_replace_a_good_token_and_the_gate_says_why(page, served, visit):
    exchange(page, "Hello")
    for tab in (page, page.context.new_page()):
        tab.goto(f"{served.url}#token=old")
        expect(bubbles(tab)).to_have_count(2)
        expect(tab).to_have_url(served.url)
    stranger = visit(f"{served.url}#token=old")
    expect(stranger.get_by_text("token was not accepted. It was renewed")).to_be_visible()
    stranger.goto(served.link)
    expect(bubbles(stranger)).to_have_count(2)


def test_a_restart_keeps_the_readers_place_and_the_way_to_a_review(visit, served, script, shell):
    served.call("PATCH", "settings", {"enable_conversation_retrospection": True})
    script.replies.append("\n\n".join(f"Line {number}" for number in range(80)))
    page = visit(served.link)
    exchange(page, "Go on")
    page.get_by_text("Line 20", exact=True).scroll_into_view_if_needed()
    expect(button(page, "Latest")).to_be_visible()
    served.call("POST", "chats/web/end")
    expect(button(page, "New retrospection")).to_be_visible()
    served.stop()
    expect(page.get_by_text("Connection lost")).to_be_visible()
    serve(shell, port=served.port)
    expect(page.get_by_text("Connection lost")).to_be_hidden()
    expect(page.get_by_text("Line 20", exact=True)).to_be_in_viewport()
    button(page, "New retrospection").click()
    expect(page.get_by_text("Nothing to improve.")).to_be_in_viewport()


def test_a_queued_message_shows_in_every_tab_and_can_be_withdrawn(page, served, script):
    finish = script.hold(script.replies, "Done")
    for text in ("One", "Two", "Three"):
        send(page, text)
    expect(page.get_by_text("Queued", exact=True)).to_have_count(2)
    page.reload()
    other = page.context.new_page()
    other.goto(served.url)
    for tab in (page, other):
        expect(tab.locator(".pending .bubble")).to_have_text(["Two", "Three"])
        expect(tab.get_by_role("img", name="Working")).to_be_visible()
    button(other, "Withdraw").first.click()
    expect(page.locator(".pending .bubble")).to_have_text(["Three"])
    button(page, "Edit").click()
    expect(box(page)).to_have_value("Three")
    expect(other.locator(".pending")).to_have_count(0)
    send(page, "Four")
    finish()
    expect(bubbles(other)).to_have_text(["One", "Done", "Four", "re Four"])


def test_a_message_whose_answer_was_lost_is_not_called_unsent_or_doubled(page, script):
    finish = script.hold(script.replies, "Done")
    send(page, "One")
    expect(bubbles(page)).to_have_text(["One"])
    page.route("**/messages", lose_the_answer)
    page.route("**/unanswered", lambda route: route.abort())
    send(page, "Two")
    expect(page.get_by_text("It may have arrived")).to_be_visible()
    button(page, "Edit").click()
    expect(box(page)).to_have_value("Two")
    page.unroute("**/unanswered")
    send(page, "Two, better")
    expect(page.get_by_text("Queued", exact=True)).to_be_visible()
    finish()
    expect(bubbles(page)).to_have_text(["One", "Done", "Two, better", "re Two, better"])


def test_eight_tabs_in_sight_all_load_and_follow(page, served):
    tabs = [page]
    for _ in range(7):
        tabs.append(tab := page.context.new_page())
        tab.goto(served.url)
        expect(tab.get_by_text("on your mind")).to_be_visible()
    send(tabs[-1], "Hello")
    for tab in tabs:
        expect(bubbles(tab)).to_have_text(["Hello", "re Hello"])
        expect(tab.get_by_text("Connection lost")).to_be_hidden()


def test_without_the_token_there_is_only_the_sign_in(visit, shell, script):
    served = serve(shell, SMARTHOLE_TOKEN=TOKEN)
    page = visit(served.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That token was not accepted")).to_be_visible()
    expect(box(page)).to_be_hidden()
    check_looks(page, "sign-in")
    page.get_by_label("Token").fill(f" {TOKEN} ")
    page.keyboard.press("Enter")
    exchange(page, "Hello")


def test_a_page_from_another_origin_cannot_send(visit, served, script):
    page = visit(script.server.url)
    address = f"{served.url}api/chats/web/messages"
    with page.expect_response(address) as sent:
        page.evaluate(
            """url => {
                const form = Object.assign(document.createElement("form"), {method: "post"});
                form.action = url;
                document.body.append(form);
                form.submit();
            }""",
            address,
        )
    assert sent.value.status == 403
    assert "origin" in sent.value.json()["error"]


def test_mounted_in_the_fastapi_example(visit, vault):
    command = [sys.executable, ROOT / "docs/examples/fastapi_host.py", vault, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        try:
            links = dict(host.stdout.readline().split() for _ in range(2))
            ann, bob = visit(links["ann:"]), visit(links["bob:"])
            exchange(bob, "Hello")
            expect(bubbles(bob)).to_have_text(["Hello", "bob said: Hello"])
            expect(bob.get_by_role("link", name="Settings", exact=True)).to_be_hidden()
            expect(ann.get_by_role("link", name="Settings", exact=True)).to_be_visible()
            expect(bubbles(ann)).to_have_count(0)

            for page in (ann, bob):
                page.goto(f"{page.url}?chat=lobby")
            expect(bob.get_by_text("You are in the chat lobby")).to_be_visible()
            exchange(ann, "Hi all")
            expect(bob.get_by_role("article", name="ann")).to_contain_text("Hi all")
            bob.goto(bob.url.replace("lobby", "ann"))
            expect(bob.get_by_text("You may not use this chat")).to_be_visible()
            check_looks(bob, "no-access")
            bob.get_by_role("link", name="Open your own chat").click()
            expect(bubbles(bob)).to_have_text(["Hello", "bob said: Hello"])
        finally:
            host.kill()
