"""The other parties in a browser test: the model, the network, and the person at the page."""

import os
import socket
import socketserver
import threading
from collections import deque
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import expect

PHONE = {"width": 390, "height": 780}


class Model:
    """Gives what is queued, else an echo. Reviews have a queue of their own."""

    def __init__(self):
        self.replies, self.reviews = deque(), deque()
        self._gates = []

    def __call__(self, request):
        if "tools" in request.body:
            queue, usual = self.replies, f"re {request.body['messages'][-1]['content']}"
        else:
            queue, usual = self.reviews, "Title: Small talk\n\nNothing to improve."
        answer = queue.popleft() if queue else usual
        return answer() if callable(answer) else answer

    def hold(self, queue, answer):
        """Queues an answer that comes only when the returned function is called."""
        self._gates.append(gate := threading.Event())
        queue.append(lambda: gate.wait() and answer)
        return gate.set

    def release_all(self):
        for gate in self._gates:
            gate.set()


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port on loopback, but for the time of an `outage`."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.sent = bytearray()
        self._target, self._down, self._open = port, False, set()

    @contextmanager
    def outage(self):
        self._down = True
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        yield
        self.sent.clear()
        self._down = False

    def finish_request(self, request, _address):
        self._open.add(request)
        if not self._down:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as server:
                back = threading.Thread(target=_pump, args=(server, request, bytearray()))
                back.start()
                _pump(request, server, self.sent)
                back.join()
        self._open.remove(request)


def _pump(source, sink, log):
    with suppress(OSError):
        while piece := source.recv(65_536):
            log += piece
            sink.sendall(piece)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay_to(port):
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


def lose_the_answer(route):
    route.fetch()
    route.abort()


def set_hidden(page, hidden):
    """As a switch of tabs does. In a browser that a test drives, every tab is in sight."""
    page.evaluate(
        """value => {
            Object.defineProperty(document, "hidden", {value, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def box(page):
    return page.get_by_role("textbox", name="Message")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def bubbles(page):
    """The text of each message and retrospection, from the top."""
    return page.locator(".conversation .message > :is(.bubble, .markdown)")


def send(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def exchange(page, text):
    replies = page.locator(".assistant[aria-busy=false]")
    before = replies.count()
    send(page, text)
    expect(replies).to_have_count(before + 1)


def check_looks(page, name):
    """This state fits a phone without sideways scrolling."""
    folder, size = os.environ.get("SCREENSHOTS"), page.viewport_size
    forms = [("light", "light", size), ("dark", "dark", size)] if folder else []
    for form, scheme, viewport in [*forms, ("phone", "light", PHONE)]:
        page.set_viewport_size(viewport)
        if folder:
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder) / f"{name}-{form}.png", animations="disabled")
    too_wide = page.locator("html, .scroller, .bar, .setting").evaluate_all(
        "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).map(n => n.className)"
    )
    page.set_viewport_size(size)
    assert too_wide == []
