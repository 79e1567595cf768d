"""A TLS server on loopback that answers each request with whatever bytes its script says."""

import functools
import re
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

import trustme

HANG_UP = object()


@functools.cache
def authority():
    return trustme.CA()


def trusting():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority().configure_trust(context)
    return context


class RawServer(socketserver.ThreadingTCPServer):
    request_queue_size = 128

    def __init__(self, script, certificate):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.url = f"https://127.0.0.1:{self.port}/"
        self.script = script
        self.requests = []
        self.accepted = self.open = 0
        self.changed = threading.Condition()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        certificate.configure_cert(self.tls)

    def all_closed(self):
        with self.changed:
            return self.changed.wait_for(lambda: not self.open, timeout=10)


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        server = self.server
        with server.changed:
            server.accepted += 1
            server.open += 1
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.request.settimeout(20)
        with (
            suppress(OSError),
            server.tls.wrap_socket(self.request, server_side=True) as tls,
            tls.makefile("rb") as reader,
        ):
            while self._answer(tls, reader):
                pass
        with server.changed:
            server.open -= 1
            server.changed.notify_all()

    def _answer(self, tls, reader):
        server, request = self.server, b""
        while not request.endswith(b"\r\n\r\n"):
            if not (line := reader.readline()):
                return False
            request += line
        if (
            length := re.search(rb"(?i)content-length: (\d+)", request)
        ) and b"unread" not in request:
            request += reader.read(int(length[1]))
        elif b"chunked" in request:
            request += b"".join(iter(reader.readline, b"0\r\n")) + reader.readline()
        server.requests.append(request)
        answer = server.script[min(len(server.requests), len(server.script)) - 1]
        for step in answer if isinstance(answer, list) else [answer]:
            if step is HANG_UP:
                return False
            step(tls) if callable(step) else tls.sendall(step)
        return True


@contextmanager
def raw_server(*script, certificate=None):
    """Give the answers in order, and the last one ever after.

    An answer is a step or a list of them: bytes, `HANG_UP`, or a function of the TLS socket. The
    body of a request whose path is `unread` is not read.
    """
    certificate = certificate or authority().issue_cert("127.0.0.1", "localhost")
    with RawServer(script, certificate) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.002,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
