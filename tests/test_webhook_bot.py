"""The Telegram bot of the manual, on real aiogram, against a loopback stand-in for the Bot API."""

import itertools
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx
import pytest

from smarthole_actors import Settings
from smarthole_actors.testing import open_simulation
from tests.support import ROOT, virtual_time

pytest.importorskip("aiogram", minversion="3")

EXAMPLE = ROOT / "docs" / "examples" / "webhook_bot.py"
TOKEN, SECRET = "42:test", "webhook-secret"
ANN, BOB, CHO, STAFF = 11, 12, 13, -100
DAY = 86_400


class BotApi(ThreadingHTTPServer):
    """Takes `sendMessage` as Telegram does. `refusals` are the errors that a chat gets first."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.changed = threading.Condition()
        self.sent, self.refusals = defaultdict(list), defaultdict(deque)
        self.down = False
        self._read = defaultdict(int)

    def answer(self, path, form):
        chat, text = int(form["chat_id"]), form["text"]
        if path != f"/bot{TOKEN}/sendMessage":
            return {"error_code": 404, "description": "Not Found"}
        if self.down:
            return {"error_code": 502, "description": "Bad Gateway"}
        if self.refusals[chat]:
            return self.refusals[chat].popleft()
        markup = json.loads(form.get("reply_markup", "{}"))
        data = [each["callback_data"] for row in markup.get("inline_keyboard", ()) for each in row]
        if len(text.encode("utf-16-le")) > 2 * 4_096 or any(len(each) > 64 for each in data):
            return {"error_code": 400, "description": "Bad Request: too long"}
        message = {"message_id": 1, "date": 1, "chat": _chat(chat), "text": text}
        message |= {"from": {"id": 42, "is_bot": True, "first_name": "Shop"}}
        message |= {"reply_markup": markup} if markup else {}
        with self.changed:
            self.sent[chat].append(message)
            self.changed.notify_all()
        return {"result": message}

    def next_message(self, chat):
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.sent[chat]) > self._read[chat], 60)
        self._read[chat] += 1
        return self.sent[chat][self._read[chat] - 1]

    def next_text(self, chat):
        return self.next_message(chat)["text"]

    def after_repeats(self, chat):
        """The next text, past the one that a kill may have had sent again."""
        last = self.sent[chat][self._read[chat] - 1]["text"]
        return text if (text := self.next_text(chat)) != last else self.next_text(chat)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        answer = self.server.answer(self.path, form)
        self.send_response(answer.get("error_code", 200))
        self.end_headers()
        self.wfile.write(json.dumps({"ok": "result" in answer, **answer}).encode())

    def log_message(self, *_):
        pass


def _chat(id_):
    return {"id": id_, "type": "private" if id_ > 0 else "supergroup"}


_numbers = itertools.count(1)


def says(chat, text, **more):
    person = {"id": abs(chat), "is_bot": False, "first_name": "Someone"}
    message = {"message_id": next(_numbers), "date": 1, "chat": _chat(chat), "from": person}
    return {"update_id": next(_numbers), "message": {**message, "text": text, **more}}


def edits(update, text):
    return {"update_id": next(_numbers), "edited_message": {**update["message"], "text": text}}


def presses(message, label):
    (row,) = message["reply_markup"]["inline_keyboard"]
    (data,) = [each["callback_data"] for each in row if each["text"] == label]
    person = {"id": 7, "is_bot": False, "first_name": "Staff"}
    query = {"id": "q", "from": person, "chat_instance": "c", "message": message, "data": data}
    return {"update_id": next(_numbers), "callback_query": query}


@pytest.fixture
def api():
    with BotApi() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def running_bot(vault, api, printed, nudge_after=3_600, stop=signal.SIGKILL):
    """Yields a function that posts an update as Telegram does, and returns the answer's text."""
    command = [sys.executable, EXAMPLE, vault, f"--staff-chat={STAFF}", "--port=0"]
    command += [f"--api=http://127.0.0.1:{api.server_port}", f"--nudge-after={nudge_after}"]
    variables = {**os.environ, "TELEGRAM_TOKEN": TOKEN, "WEBHOOK_SECRET": SECRET}
    with (
        subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as bot,
        httpx.Client(trust_env=False, timeout=60) as client,
    ):

        def post(update, secret=SECRET):
            headers = {"X-Telegram-Bot-Api-Secret-Token": secret}
            return client.post(address, json=update, headers=headers).raise_for_status().text

        try:
            address = bot.stdout.readline().split()[-1]
            yield post
        finally:
            bot.send_signal(stop)
            printed += bot.stdout.readlines()
    assert bot.returncode == (0 if stop == signal.SIGTERM else -stop)


@pytest.mark.timeout(300)  # Each start of aiogram takes seconds.
def test_carts_refunds_handoffs_and_nudges_outlast_kills(tmp_path, api):
    printed = []
    tea, cake = says(ANN, "/add tea"), says(ANN, "/add cake")
    with running_bot(tmp_path, api, printed) as post:
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            post(says(ANN, "/add coffee"), secret="wrong")
        api.refusals[BOB].append({"error_code": 403, "description": "Forbidden: blocked"})
        flood = {"error_code": 429, "description": "Slow", "parameters": {"retry_after": 1}}
        api.refusals[BOB].append(flood)
        for text in ("/cart", "/add tea", "/order", "/refund 1", "/human"):
            post(says(BOB, text))
        assert [api.next_text(BOB) for _ in range(4)] == [
            "Your cart: tea ($4).",
            "Thank you. That is order 1.",
            "I have asked our staff to refund order 1.",
            "A person will answer you here.",
        ]
        call, request = sorted(
            (api.next_message(STAFF) for _ in range(2)), key=lambda each: each["text"]
        )
        assert request["text"] == f"#{BOB}: Refund order 1, $4?"
        api.down = True
        for update in (tea, tea, cake):
            post(update)

    api.down = False
    with running_bot(tmp_path, api, printed) as post:
        post(cake)
        post(edits(tea, "/add coffee"))
        assert [api.next_text(ANN) for _ in range(3)] == [
            "Your cart: tea ($4).",
            "Your cart: tea, cake ($10).",
            "Your cart: cake, coffee ($11).",
        ]
        post(says(BOB, "👍" * 2_500))
        assert api.after_repeats(STAFF) + api.next_text(STAFF) == (
            f"#{BOB}: {'👍' * 2_000}#{BOB}: {'👍' * 500}"
        )
        answer = says(STAFF, "Glad to help.", reply_to_message=call)
        for update in (answer, answer, says(STAFF, "Lunch, anyone?")):
            post(update)
        assert api.after_repeats(BOB) == "Glad to help."
        assert "refunded" not in post(presses({**request, "chat": _chat(BOB)}, "Approve"))
        assert "refunded: $4" in post(presses(request, "Approve"))
        assert api.next_text(BOB) == "Order 1 is refunded: $4."

    with running_bot(tmp_path, api, printed, nudge_after=2) as post:
        assert "refunded: $4" in post(presses(request, "Deny"))
        post(says(STAFF, "/done", reply_to_message=call))
        assert api.after_repeats(BOB).startswith("The bot is back.")
        post(says(CHO, "/add cake"))
        assert api.next_text(CHO) == "Your cart: cake ($6)."

    with running_bot(tmp_path, api, printed, stop=signal.SIGTERM) as post:
        assert api.after_repeats(CHO).startswith("Are you still there? Your cart: cake")
        post(says(BOB, "/refund 1"))
        assert api.after_repeats(BOB) == "Order 1 has been refunded."
    assert printed == [f"Paid back $4 (refund-{BOB}-1)\n"]


@virtual_time
async def test_a_refund_waits_a_day_and_a_customer_who_writes_is_not_nudged(capsys):
    shop = runpy.run_path(str(EXAMPLE))["Shop"]("staff", 600)
    async with open_simulation(Settings(approval_timeout="1d"), responder=shop.respond) as run:

        async def say(key, text):
            return await run.runtime.ask(key, text, data={"id": next(_numbers), "edited": False})

        waiting = {}
        for key in ("ann", "bob"):
            await say(key, "/add tea")
            await run.advance(590)
            await say(key, "/order")
            (waiting[key],) = (await say(key, "/refund 1")).approvals
            assert not (await say(key, "/refund 1")).approvals
        await run.crash(down_for=DAY - 700)
        in_time = await run.runtime.decide("ann", waiting["ann"].id, approve=True)
        await run.advance(701)
        too_late = await run.runtime.decide("bob", waiting["bob"].id, approve=True)
    assert in_time.text == "Order 1 is refunded: $4."
    assert too_late.text == "Sorry, the refund of order 1 was not approved."
    assert capsys.readouterr().out == "Paid back $4 (refund-ann-1)\n"
    assert not any(each.timer for whole in run.run.conversations for each in whole.messages)


@virtual_time
async def test_an_edit_mends_a_typo_but_not_an_order_that_was_placed():
    shop = runpy.run_path(str(EXAMPLE))["Shop"]("staff", 600)
    async with open_simulation(responder=shop.respond) as run:

        async def say(number, text, edited=False):
            return (await run.runtime.ask("ann", text, data={"id": number, "edited": edited})).text

        await say(1, "/add taa")
        assert await say(1, "/add tea", edited=True) == "Your cart: tea ($4)."
        await say(2, "/odrer")
        assert "new message" in await say(2, "/order", edited=True)
        await say(3, "/order")
        assert "changes nothing" in await say(1, "/add cake", edited=True)
        assert await say(4, "/cart") == "Your cart: nothing ($0)."


def test_it_does_not_start_with_an_empty_secret(tmp_path, api):
    command = [sys.executable, EXAMPLE, tmp_path, f"--staff-chat={STAFF}", "--port=0"]
    command += [f"--api=http://127.0.0.1:{api.server_port}"]
    variables = {**os.environ, "TELEGRAM_TOKEN": TOKEN, "WEBHOOK_SECRET": ""}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert (done.returncode, "WEBHOOK_SECRET" in done.stderr) == (2, True)
