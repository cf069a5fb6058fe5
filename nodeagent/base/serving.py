"""Builds the product's metrics, and serves /metrics, /healthz and /readyz over plain HTTP."""

import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

PREFIX = "volume_limits_"
Samples = Mapping[tuple[str, ...], float | None]  # By the values of the labels. None is left out.

Check = Callable[[], str | None]  # Gives the problem, if there is one.
HealthEndpoint = Callable[[], tuple[int, str]]  # Gives the HTTP status and the body.


def gauge(name: str, help_text: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, help_text, labels=labels), samples)


def counter(name: str, help_text: str, labels: Sequence[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, help_text, labels=labels), samples)


def by_label(amounts: Mapping[Any, float]) -> Samples:
    """The samples of a metric with one label."""
    return {(str(label),): amount for label, amount in amounts.items()}


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for label_values, amount in samples.items():
        if amount is not None:
            family.add_metric(label_values, amount)
    return family


def health_endpoints(unhealthy: Check, unready: Check) -> dict[str, HealthEndpoint]:
    """The endpoints for the kubelet's probes, by path."""

    def answer(problem: str | None) -> tuple[int, str]:
        return (503, f"{problem}\n") if problem else (200, "ok\n")

    return {"/healthz": lambda: answer(unhealthy()), "/readyz": lambda: answer(unready())}


class _Server(ThreadingTCPServer):
    """The server of the metrics and the health checks.

    It is no HTTPServer, which would look the host's name up in DNS: the product talks to no one but the API server.
    """

    daemon_threads = True
    allow_reuse_address = True

    def __init__(self, host: str, port: int, registry: CollectorRegistry, health: dict[str, HealthEndpoint]) -> None:
        both_families = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if ":" in host or both_families else socket.AF_INET
        self.registry = registry
        self.health = health
        super().__init__((host, port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10
    wbufsize = -1  # One packet for each answer.

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._answer(200, encode(self.server.registry), content_type)
        elif path in self.server.health:
            status, text = self.server.health[path]()
            self._answer(status, text.encode())
        else:
            self._answer(404, b"try /metrics, /healthz or /readyz\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing: probes and scrapes are not news."""

    def _answer(self, status: int, body: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def serve(host: str, port: int, collector: Collector, unhealthy: Check, unready: Check) -> None:
    """Starts serving the metrics and the health checks, in threads of their own."""
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    server = _Server(host, port, registry, health_endpoints(unhealthy, unready))
    # The default poll interval would wake the process twice a second.
    threading.Thread(target=server.serve_forever, args=(3600,), name="metrics", daemon=True).start()
