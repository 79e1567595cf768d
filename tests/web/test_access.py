import re

import pytest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse
from starlette.routing import Mount

from smarthole_actors import InvalidSettings, open_runtime
from smarthole_actors.web import Access, ChatApp
from smarthole_actors.web.access import HostGuard
from tests.hosts import obey
from tests.support import ROOT, real_time
from tests.web.serving import TOKEN, listening, serving

ROUTES = [
    (min(route.methods), route.path.replace("{key:path}", "ann"))
    for route in ChatApp(token=TOKEN)._router.routes
    if route.path.startswith("/api/")
]


@real_time
async def test_every_api_route_needs_the_token():
    assert len(ROUTES) == 27
    async with serving() as (client, runtime):
        del client.headers["authorization"]
        for method, path in ROUTES:
            for given in (b"", b"Bearer", b"Bearer open", b"Bearer \xe9", b"Basic open-sesame"):
                headers = {"authorization": given} if given else {}
                answer = await client.request(method, f"{path}?token={TOKEN}", headers=headers)
                assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
        assert await runtime.history("ann") == []


def test_every_api_route_is_in_the_manual():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    named = [f"`{method} {path.replace('/ann/', '/{key}/')}`" for method, path in ROUTES]
    assert [each for each in named if each not in page] == []


@real_time
async def test_foreign_hosts_and_origins_are_refused_even_with_the_token():
    async with serving(hosts=["Chat.Test:8443"]) as (client, _):
        own = client.base_url.netloc.decode()
        for host, origin, status in [
            (own, f"http://{own}", 200),
            ("localhost:1", "http://localhost:1", 200),
            ("[::1]:1", None, 200),
            ("CHAT.test.", None, 200),
            ("chat.test:443", "https://chat.test", 200),
            ("other.test", None, 403),
            ("other.test", "http://other.test", 403),
            ("localhost.other.test", None, 403),
            ("localhost:1@other.test", None, 403),
            ("192.0.2.1", None, 403),
            (own, "http://other.test", 403),
            (own, "http://127.0.0.1:1", 403),
            (own, "null", 403),
        ]:
            headers = {"host": host} | ({"origin": origin} if origin else {})
            for path in ("/", "/api/session"):
                answer = await client.get(path, headers=headers)
                assert answer.status_code == status, headers
                assert "access-control-allow-origin" not in answer.headers


def test_the_address_that_a_request_arrived_at_is_no_foreign_host():
    def check(host, server):
        HostGuard([]).check({"headers": [(b"host", host.encode())], "server": (server, 80)})

    check("192.0.2.1:80", "192.0.2.1")
    check("[2001:db8::1]", "2001:db8::1")
    with pytest.raises(HTTPException, match="--allow-host"):
        check("other.test", "other.test")


@real_time
async def test_the_page_loads_nothing_from_elsewhere_and_every_answer_has_the_policy():
    async with serving() as (client, _):
        page = await client.get("/")
        files = re.findall(r'(?:src|href)="([^#"][^"]*)"', page.text)
        assert {name.partition("/")[0] for name in files} == {"static", "."}
        answers = [await client.get(path) for path in ["/api/session", "/static/../app.py", *files]]
        unchanged = await client.get("/", headers={"if-none-match": page.headers["etag"]})
    assert [each.status_code for each in answers] == [200, 404] + [200] * len(files)
    assert unchanged.status_code == 304
    for answer in [page, *answers]:
        assert "default-src 'none'; script-src 'self';" in answer.headers["content-security-policy"]
        assert answer.headers["x-content-type-options"] == "nosniff"


async def by_name(request):
    name = request.headers.get("x-name")
    if name == "banned":
        raise HTTPException(403, "Not you.")
    rooms = request.app.state.rooms
    return name and Access(name, user=name, may_use=rooms.__contains__, operator=name == "root")


@real_time
async def test_a_host_mounts_it_before_the_runtime_opens_and_decides_who_may_do_what():
    async def call(name, method, path, **options):
        headers = {"x-name": name} if name else {}
        return await client.request(method, f"/chat/api/{path}", headers=headers, **options)

    app = ChatApp(authorize=by_name)
    handlers = {Exception: lambda *_: PlainTextResponse("The host's page", 500)}
    host = Starlette(routes=[Mount("/chat", app)], exception_handlers=handlers)
    host.state.rooms = {"room"}
    async with listening(host) as client:
        assert (await client.get("/chat", follow_redirects=True)).url.path == "/chat/"
        assert (await call("ann", "GET", "session")).status_code == 503
        async with open_runtime(responder=obey) as runtime, app.attach(runtime):
            for name, method, path, status in [
                (None, "GET", "session", 401),
                ("banned", "GET", "session", 403),
                ("ann", "POST", "chats/ann/messages", 202),
                ("ann", "POST", "chats/room/messages", 202),
                ("root", "GET", "settings", 200),
                ("root", "GET", "statistics", 200),
                *(
                    ("bob", method, path[5:], 403)
                    for method, path in ROUTES
                    if "session" not in path
                ),
            ]:
                answer = await call(name, method, path, json={"text": "Hi"})
                assert answer.status_code == status, (name, path)
            await runtime.wait_settled()
            assert (await runtime.history("room"))[0].messages[0].user == "ann"
        assert (await call("ann", "GET", "session")).status_code == 503


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@real_time
async def test_an_async_may_use_lets_no_one_in():
    async def never(_key):
        return False

    async with serving(authorize=lambda _: Access("ann", may_use=never)) as (client, _):
        assert (await client.get("/api/chats/bob/conversations")).status_code == 403


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "either authorize= or token="),
        ({"token": "a", "authorize": by_name}, "either authorize= or token="),
        ({"token": ""}, "A token is made of"),
        ({"token": "two words"}, "A token is made of"),
        ({"token": "a", "hosts": ["https://chat.test"]}, "is not a host"),
        ({"token": "a", "fixed": {"modle": "me"}}, "no setting modle"),
    ],
)
def test_an_app_cannot_be_made_unguarded_or_by_mistake(options, problem):
    with pytest.raises(InvalidSettings, match=problem):
        ChatApp(**options)
