"""A real Restate server and real workers, all on loopback. The benchmarks use it too."""

import base64
import os
import platform
import re
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from smarthole_actors.llm.pool import shared_ssl_context

VERSION = "1.8.1"
HERE = Path(__file__).parent

_ED25519_PKCS8 = bytes.fromhex("302e020100300506032b657004220420")
_UNWANTED = re.compile(
    r"(SMARTHOLE|ANTHROPIC|OPENAI|RESTATE)_.*|.*_PROXY|PYTHONDONTWRITEBYTECODE", re.IGNORECASE
)


def restate_server():
    """The one that RESTATE_SERVER names, or else its makers' build, put in this environment."""
    if named := os.environ.get("RESTATE_SERVER"):
        return named
    machine = "x64" if platform.machine() == "x86_64" else "arm64"
    # Not the wrapper package, which reports each installation.
    package = f"@restatedev/restate-server-{sys.platform}-{machine}"
    folder = Path(sys.prefix) / f"restate-{VERSION}"
    binary = folder / "node_modules" / package / "bin" / "restate-server"
    if not binary.exists():
        quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        command = ["npm", "install", *quietly, "--prefix", folder, f"{package}@{VERSION}"]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return binary


def as_variables(settings):
    return {f"SMARTHOLE_{name.upper()}": str(value) for name, value in settings.items()}


def free_ports(count):
    with ExitStack() as held:
        taken = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


class Rig:
    """Its workers share one port, which stands in for a load balancer."""

    def __init__(self, folder, server_variables):
        self.folder = folder
        self.vault = folder / "vault"
        self._node, self._ingress, self._admin, self.worker_port = free_ports(4)
        self.url = f"http://127.0.0.1:{self._ingress}"
        self.admin_url = f"http://127.0.0.1:{self._admin}"
        self.http = httpx.Client(trust_env=False, verify=shared_ssl_context(), timeout=30)
        self.server = None
        self.workers = {}
        self._processes = []
        self._more_variables = server_variables
        self._worker = [], {}
        secret = base64.b64encode(_ED25519_PKCS8 + os.urandom(32)).decode()
        label = "PRIVATE KEY"
        (folder / "key.pem").write_text(
            f"-----BEGIN {label}-----\n{secret}\n-----END {label}-----\n"
        )

    def start_server(self):
        command = [
            *(restate_server(), "--no-logo", "--listen-mode", "tcp", "--node-name", "test"),
            *("--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1"),
            *("--bind-port", self._node, "--base-dir", self.folder / "restate"),
            *("--default-num-partitions", 4),
        ]
        self.server_variables = {
            "DO_NOT_TRACK": "1",
            "RESTATE_DISABLE_TELEMETRY": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_REGION": "us-east-1",
            "RESTATE_INGRESS__BIND_PORT": str(self._ingress),
            "RESTATE_ADMIN__BIND_PORT": str(self._admin),
            "RESTATE_WORKER__INVOKER__REQUEST_IDENTITY_PRIVATE_KEY_PEM_FILE": str(
                self.folder / "key.pem"
            ),
            "RESTATE_WORKER__INVOKER__HTTP2_STREAMS_PER_CONNECTION_LIMIT": "2",
            **self._more_variables,
        }
        self.server, log = self._spawn(command, self.server_variables)
        self.identity_key = self._await_line(self.server, log, r"publickeyv1_\w+")
        while True:
            assert self.server.poll() is None, log.read_text()
            with suppress(httpx.HTTPError):
                self.query("select id from sys_invocation")
                return
            time.sleep(0.1)

    def start_workers(self, count, *arguments, **variables):
        """With no arguments, more of the last kind."""
        if arguments:
            self._worker = arguments, variables
        arguments, variables = self._worker
        command = self.worker_command(*arguments)
        for process, log in [self._spawn(command, variables) for _ in range(count)]:
            self._await_line(process, log, "registered")
            self.workers[process.pid] = process

    def worker_command(self, *arguments):
        return [
            *(sys.executable, "-m", "smarthole_actors", "worker", *arguments),
            *("--cluster", self.url, "--admin", self.admin_url, "--port", self.worker_port),
            *("--share-port", "--identity-key", self.identity_key),
        ]

    def refusal(self, *arguments):
        """What a worker says that must not start."""
        process, log = self._spawn(self.worker_command(*arguments), {})
        assert process.wait(60) == 2, log.read_text()
        return " ".join(log.read_text().split())

    def replace_dead_workers(self):
        """Returns how many there were."""
        dead = [pid for pid, process in self.workers.items() if process.poll() is not None]
        for pid in dead:
            del self.workers[pid]
        self.start_workers(len(dead))
        if dead:
            self.skip_pauses()
        return len(dead)

    def skip_pauses(self):
        """Have Restate try at once what it could not give to a worker."""
        for row in self.query("select id from sys_invocation where status = 'backing-off'"):
            self.http.patch(f"{self.admin_url}/invocations/{row['id']}/resume")

    def kill_worker(self, pid):
        _kill(self.workers.pop(pid))

    def kill_server(self):
        _kill(self.server)

    def query(self, sql):
        headers = {"accept": "application/json"}
        answer = self.http.post(f"{self.admin_url}/query", json={"query": sql}, headers=headers)
        return answer.raise_for_status().json()["rows"]

    def logs(self):
        return "".join(each.read_text() for each in sorted(self.folder.glob("process-*.log")))

    def close(self):
        for process in self._processes:
            _kill(process)
        self.http.close()

    def _spawn(self, command, variables):
        log = self.folder / f"process-{len(self._processes)}.log"
        inherited = {name: text for name, text in os.environ.items() if not _UNWANTED.match(name)}
        with log.open("w") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=HERE,
                env=inherited | variables,
            )
        self._processes.append(process)
        return process, log

    def _await_line(self, process, log, pattern):
        give_up_at = time.monotonic() + 60
        while not (found := re.search(pattern, log.read_text())):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < give_up_at, log.read_text()
            time.sleep(0.05)
        return found[0]


def _kill(process):
    process.kill()
    process.wait()


@contextmanager
def open_rig(folder, **server_variables):
    rig = Rig(folder, server_variables)
    try:
        rig.start_server()
        yield rig
    finally:
        rig.close()


if __name__ == "__main__":
    print(restate_server())
