"""Which workers a cluster takes, and the upgrade from the released one."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime

import anyio
import pytest

from smarthole_actors.cluster import connect
from tests.cli.harness import entries
from tests.cluster.conftest import HOST
from tests.cluster.host import notes, release, until
from tests.cluster.rig import open_rig
from tests.cluster.test_formats import MESSAGE
from tests.cluster.watching import events_until, on_asyncio, texts
from tests.support import ROOT

pytestmark = pytest.mark.cluster

RELEASE = "b51993c"
OLD_HOST = [each.replace("host:", "tests.cluster.host:") for each in HOST]
FAILED_JOB = "select id from sys_invocation where completion_failure like '%model is down%'"
UNFINISHED = "select id from sys_invocation where status not in ('completed', 'scheduled')"
OLD_CALLER = """
import sys, anyio
from smarthole_actors.cluster import connect

async def main(url, key):
    async with connect(url) as cluster:
        await cluster.ask(key + " quiet", "bye", user="eve")
        await cluster.ask(key + "-failed", f"review:{key}-failed:fail")
        await cluster.end(key + "-failed")
        await cluster.ask(key, "one", message_id="m1")
        await cluster.tell(key, "hold")
        print("connected", flush=True)
        input()
        await cluster.tell(key, "pending", message_id="m2")

anyio.run(main, *sys.argv[1:])
"""


def test_a_worker_with_another_vault_or_application_is_refused(rig, tmp_path):
    before = rig.query("select id from sys_deployment")
    assert "the same folder as --vault" in rig.refusal(*HOST, "--vault", tmp_path)
    other = (*HOST, "--vault", rig.vault, "--application", "shop")
    assert "belongs to the application 'host:respond'" in rig.refusal(*other)
    rig.start_workers(1)
    assert rig.query("select id from sys_deployment") == before


def test_restate_has_not_deprecated_the_manuals_options(server):
    manual = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")
    assert set(re.findall(r"RESTATE_WORKER\w+", manual)) <= set(server.server_variables)
    assert "deprecated" not in (server.folder / "process-0.log").read_text().lower()


@pytest.fixture
def released(tmp_path):
    """The release's package and its test host."""
    command = ["git", "archive", "-o", tmp_path / "old.tar", RELEASE, "smarthole_actors", "tests"]
    try:
        subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("the git history is not here")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-xf", tmp_path / "old.tar", "-C", folder], check=True)
    return folder


def post(rig, key, path):
    """A message as the released caller sends it."""
    message = json.dumps(MESSAGE | {"at": datetime.now(UTC).isoformat()})
    letter = {"key": key, "message": message}
    rig.http.post(f"{rig.url}/SmartHoleChat/{key}/{path}", json=letter).raise_for_status()


@pytest.mark.usefixtures("host_folder")
@on_asyncio
async def test_an_upgrade_at_the_same_address_loses_no_mail(released, tmp_path, key):
    with open_rig(tmp_path) as rig:
        old = {"PYTHONPATH": str(released), "SMARTHOLE_IDLE_TIMEOUT": "1h"}
        vault = ("--vault", rig.vault, "--retrospection")
        rig.start_workers(1, *OLD_HOST, *vault, **old)
        command = [sys.executable, "-c", OLD_CALLER, rig.url, key]
        async with await anyio.open_process(command, cwd=released, env=old, stderr=None) as caller:
            assert b"connected" in await caller.stdout.receive()
            await until(lambda: len(notes("turn", key)) == 2)
            (job,) = await until(lambda: rig.query(FAILED_JOB))
            await until(lambda: len(rig.query(UNFINISHED)) == 1)
            rig.kill_worker(*rig.workers)
            await caller.stdin.send(b"\n")
            assert await caller.wait() == 0
        assert "only the workers who began it can finish" in rig.refusal(*HOST)

        rig.start_workers(1)
        rig.skip_pauses()
        release(key)
        await until(lambda: len(notes("turn over", key)) == 3)
        await until(lambda: not rig.query(UNFINISHED))
        rig.kill_worker(*rig.workers)
        rig.start_workers(1, *OLD_HOST, *vault, **old | {"SMARTHOLE_IDLE_TIMEOUT": "3s"})
        post(rig, f"{key}-idle", "turn")
        await until(lambda: notes("delivered", f"{key}-idle") and not rig.query(UNFINISHED))
        rig.kill_worker(*rig.workers)
        for _ in range(2):
            post(rig, key, "turn/send")

        rig.start_workers(1, *HOST, *vault)
        rig.skip_pauses()
        async with connect(rig.url) as cluster:
            assert (await cluster.ask(key, "again", message_id="m1")).text == "0 one"
            async with cluster.view(key, after="0") as view:
                await events_until(view, "reply", 5)
            (conversation,) = await cluster.history(key)
            old_keys = """select key from state where value_utf8 like '{"format":1,%'"""
            await until(lambda: not rig.query(old_keys))
            forgotten = await cluster.forget("eve")
            assert (forgotten.messages, forgotten.entries) == (1, 1)

            # The calls that the old worker left: a job that failed, and an idle deadline.
            release(f"{key}-failed")
            rig.http.patch(f"{rig.admin_url}/invocations/{job['id']}/restart-as-new")
            for each in (f"{key}-failed", f"{key}-idle"):
                async with cluster.view(each, after="0") as view:
                    review = (await events_until(view, "retrospection"))[-1]
                assert review.conversation_id in entries(rig.vault)
    assert texts(conversation)[1::2] == ["0 one", "2 hold", "4 pending", "6 Add milk", "8 Add milk"]
    assert conversation.idle_at is not None
