"""Serves /metrics, /healthz and /readyz over plain HTTP."""

import socket
import threading
from collections.abc import Callable, Iterable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.registry import Collector

Check = Callable[[], str | None]  # Gives the problem, if there is one.


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes are not news."""


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        both_families = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if ":" in host or both_families else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # The stock method looks the host's name up in DNS, and the product talks to no one but the API server.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()


def serve(host: str, port: int, collector: Collector, unhealthy: Check, unready: Check) -> None:
    """In threads of its own."""
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    metrics_app = make_wsgi_app(registry, disable_compression=True)
    checks = {"/healthz": unhealthy, "/readyz": unready}

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return metrics_app(environ, start_response)  # type: ignore[no-any-return]
        status, text = "404 Not Found", "try /metrics, /healthz or /readyz"
        if path in checks:
            problem = checks[path]()
            status, text = ("503 Service Unavailable", problem) if problem else ("200 OK", "ok")
        start_response(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    server = _Server(host, port)
    server.set_app(app)
    # The default poll interval would wake the process twice a second.
    threading.Thread(target=server.serve_forever, args=(3600,), name="metrics", daemon=True).start()
