"""Serves /metrics, /healthz and /readyz over plain HTTP."""

import socket
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes are not news."""


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        both_families = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if ":" in host or both_families else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # The stock method looks the host's name up in DNS, and the agent talks to no one but the API server.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()
