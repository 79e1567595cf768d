import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support import ROOT
from tests.web.browser.parties import box, bubbles, button, check_looks, exchange, send

pytestmark = pytest.mark.browser

PICTURE = ROOT / "docs/chat.png"
GIVE_FILE = """(node, [how, name]) => {
    const data = new DataTransfer();
    data.items.add(new File(["- milk"], name));
    const options = {bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data};
    node.dispatchEvent(new (how === "paste" ? ClipboardEvent : DragEvent)(how, options));
}"""


@pytest.fixture
def enter(visit, vault):
    """Opens the shop's chat under a name."""
    command = [sys.executable, "-m", "tests.web.browser.shop", vault]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as host:
        url = host.stdout.readline().strip()
        yield lambda name, query="", **options: visit(f"{url}/{query}#token={name}", **options)
        host.kill()


def go_to(page, name):
    page.locator("#sidebar").get_by_role("link", name=name).click()


def end(page):
    ended = page.get_by_text("Conversation ended at")
    before = ended.count()
    button(page, "End conversation").click()
    expect(ended).to_have_count(before + 1)


def test_a_visitor_sees_no_internals_and_the_operator_approves(enter):
    ann, owner = enter("ann"), enter("owner", "?chat=ann")
    exchange(ann, "Where is my order? crash")
    expect(ann.locator(".failure")).to_contain_text("Something went wrong on the server")
    expect(owner.locator(".failure")).to_contain_text("The database is gone")
    exchange(ann, "I want a refund")
    expect(ann.get_by_text("Waiting for an operator")).to_be_visible()
    expect(ann.locator("#chat-status")).to_have_text("Waiting for approval")
    assert "1042" not in ann.content()
    check_looks(ann, "approval-visitor")
    owner.reload()
    expect(owner.get_by_role("article", name="Approval of refund")).to_contain_text("A-1042")
    check_looks(owner, "approval")
    button(owner, "Approve").click()
    expect(bubbles(ann).last).to_have_text("The refund is on its way.")
    exchange(ann, "Another refund")
    button(owner, "Deny").click()
    for _ in ("as it happens", "from the history"):
        expect(ann.locator(".aside")).to_have_text(["Approved refund", "Denied refund"])
        expect(bubbles(ann).last).to_have_text("No refund, then.")
        expect(ann.locator(".approval")).to_have_count(0)
        ann.reload()


def test_attachments_by_picker_paste_and_drop(enter):
    page = enter("ann")
    with page.expect_file_chooser() as chooser:
        button(page, "Attach files").click()
    chooser.value.set_files(PICTURE)
    box(page).evaluate(GIVE_FILE, ["paste", "list.md"])
    page.locator("#scroller").evaluate(GIVE_FILE, ["drop", "wrong.txt"])
    expect(page.locator("#chosen .title")).to_have_text(["chat.png", "list.md", "wrong.txt"])
    check_looks(page, "attaching")
    button(page, "Remove wrong.txt").click()
    large = {"name": "big.pdf", "mimeType": "application/pdf", "buffer": bytes(20 << 20)}
    page.locator("#picker").set_input_files(large)
    expect(page.get_by_text("can have 20 MiB in all")).to_be_visible()
    button(page, "Send").click()
    expect(bubbles(page)).to_have_text(["Got chat.png, image/png and list.md, text/plain."])
    page.reload()
    expect(page.get_by_role("img", name="chat.png")).to_be_visible()
    check_looks(page, "attached")
    with page.expect_download() as download:
        page.get_by_role("button", name="list.md").click()
    assert download.value.path().read_text() == "- milk"

    files = [
        {"name": "Makefile", "mimeType": "application/octet-stream", "buffer": "é:".encode()},
        {"name": "a.csv", "mimeType": "application/vnd.ms-excel", "buffer": b"1,2"},
        {"name": "a.zip", "mimeType": "application/zip", "buffer": b"PK\0"},
    ]
    page.locator("#picker").set_input_files(files)
    button(page, "Send").click()
    expect(bubbles(page).last).to_have_text(
        "Got Makefile, text/plain and a.csv, text/plain and a.zip, application/zip."
    )


def test_timers_thumbs_and_search(enter):
    page = enter("ann")
    exchange(page, "Is there a café near the depot?")
    button(page, "This went badly").click()
    end(page)
    exchange(page, "Please remind me")
    timers = page.get_by_role("list", name="Pending timers")
    expect(timers).to_contain_text("Parcel check · in 2 hours")
    page.reload()
    expect(page.get_by_role("button", pressed=True)).to_have_accessible_name("This went badly")
    page.get_by_label("Search conversations").fill("CAFE")
    expect(page.locator("#found button")).to_have_count(1)
    check_looks(page, "search-and-timer")
    page.locator("#found button").click()
    expect(page.locator(".conversation").first).to_be_focused()
    send(page, "No, soon")
    expect(bubbles(page).last).to_have_text("Your parcel has left.")
    expect(timers).to_be_hidden()


def test_a_memory_is_noted_in_the_chat_and_can_be_edited_and_removed(enter):
    page = enter("ann")
    exchange(page, "Remember that I live in Oslo")
    end(page)
    expect(note := page.locator(".remembered")).to_contain_text("I live in Oslo")
    check_looks(page, "remembered")
    note.get_by_role("link").click()
    button(page, "Edit").click()
    page.get_by_label("Memory", exact=True).fill("I live in Bergen")
    button(page, "Save").click()
    expect(rows := page.locator("#memory-list .plain")).to_have_text(["I live in Bergen"])
    page.get_by_label("New memory").fill("Always answer briefly")
    page.keyboard.press("Enter")
    expect(rows).to_have_text(["Always answer briefly", "I live in Bergen"])
    button(page, "Remove").last.click()
    check_looks(page, "memories")
    button(page, "Remove for good").click()
    expect(rows).to_have_text(["Always answer briefly"])
    page.get_by_role("link", name="Back to the chat").click()
    expect(note).to_have_count(0)


def test_the_operator_sees_findings_approves_lessons_and_retries_jobs(enter, vault):
    ann = enter("ann")
    for text in ("Remember that we confirm the address", "Remember that parcels leave on Mondays"):
        exchange(ann, "Where is my order?")
        exchange(ann, text)
        end(ann)
    (vault / "archive-is-down").touch()
    exchange(ann, "Is my order late?")
    end(ann)
    expect(ann.get_by_role("link", name="Learning")).to_be_hidden()

    def with_earlier_days(route):
        answer = route.fetch().json()
        days = [{"start": f"2026-01-0{n}", "count": n, "of": 10} for n in (2, 5, 8)]
        answer["findings"]["ranked"][0]["periods"][:-1] = days
        route.fulfill(json=answer)

    def with_other_diffs(route):
        changes = route.fetch().json()["changes"]
        route.fulfill(json={"changes": [it | {"diff": f"{it['diff']}+later"} for it in changes]})

    owner = enter("owner", viewport={"width": 1180, "height": 1100})
    owner.route("**/findings", with_earlier_days)
    go_to(owner, "Learning")
    expect(owner.locator("#job-count")).to_have_text("1 failed")
    expect(changes := owner.locator("#pending-list li")).to_have_count(2)
    expect(owner.locator("#learning-count")).to_have_text("3")
    expect(finding := owner.locator(".finding").first).to_contain_text("3 of 3 conversations")
    expect(finding.get_by_role("img")).to_have_accessible_name("By day: 20%, 50%, 80%, 100%")
    expect(finding.locator("blockquote")).to_have_text(["Order ids begin with a letter."])
    check_looks(owner, "learning")
    assert "archive" not in ann.locator("#timeline").inner_text()

    address = changes.filter(has_text="confirm the address")
    address.get_by_text("Show the diff").click()
    expect(address.locator("ins", has_text="confirm the address").first).to_be_visible()
    check_looks(owner, "diff")
    button(address, "Edit").click()
    address.get_by_label("Wording").fill("Read the address back before shipping.")
    owner.route("**/pending", with_other_diffs)
    owner.evaluate("window.dispatchEvent(new Event('focus'))")  # Back from another window.
    expect(address.locator(".diff")).to_contain_text("+later")
    expect(address.get_by_label("Wording")).to_have_value("Read the address back before shipping.")
    button(address, "Approve").click()
    expect(changes).to_have_count(1)
    button(changes, "Reject").click()
    expect(owner.get_by_text("No lesson or memory waits")).to_be_visible()
    shared = "".join(path.read_text() for path in vault.rglob("*.md") if "/." not in str(path))
    assert ("Read the address back" in shared, "Mondays" in shared) == (True, False)

    owner.unroute_all(behavior="wait")  # A handler that outlives the host fails later tests.
    (vault / "archive-is-down").unlink()
    button(owner, "Retry").click()
    expect(owner.get_by_text("No job waits")).to_be_visible()
    finding.get_by_role("link", name="Is my order late?").click()
    expect(owner.locator(".conversation:focus")).to_contain_text("Is my order late?")
