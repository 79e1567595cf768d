"""Chromium against a real `serve` process, whose model answers over HTTP from a script.

Set SCREENSHOTS to a folder to keep a picture of each state: light, dark and at phone width.
"""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.browser.parties import Model
from tests.web.serving import serve

expect.set_options(timeout=15_000)


@pytest.fixture(scope="package")
def browser():
    names = [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    found = next(filter(None, map(shutil.which, filter(None, names))), None)
    assert found, "Install Chromium, or name it in CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser, shell):
    """Opens an address in a new browser profile. Any script error or breach of policy fails."""
    contexts, faults = [], []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def visit(address, **options):
        options = {"viewport": {"width": 1180, "height": 800}, "locale": "en-US"} | options
        contexts.append(context := browser.new_context(**options))
        context.set_default_timeout(15_000)
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("console", note)
        page = context.new_page()
        page.goto(address)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def script(model):
    script = Model()
    script.server = model(script)
    yield script
    script.release_all()


@pytest.fixture
def served(shell, script):
    return serve(shell)


@pytest.fixture
def page(visit, served):
    page = visit(served.link)
    expect(page.get_by_text("on your mind")).to_be_visible()
    return page
