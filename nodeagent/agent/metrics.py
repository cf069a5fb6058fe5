"""The agent's /metrics, /healthz and /readyz."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nodeagent.agent.loop import Agent
from nodeagent.base.http import Server
from nodeagent.limits.report import EMPTY_REPORT
from nodeagent.limits.volumes import ListedHandles, listed_volumes

Samples = Mapping[tuple[str, ...], float | None]


def _family(kind: Any, name: str, help_text: str, labels: list[str], samples: Samples) -> Metric:
    family = kind(f"volume_limits_{name}", help_text, labels=labels)
    for label_values, amount in samples.items():
        if amount is not None:
            family.add_metric(label_values, amount)
    metric: Metric = family
    return metric


class AgentCollector(Collector):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def collect(self) -> Iterator[Metric]:
        for name, help_text, labels, samples in self._gauges():
            yield _family(GaugeMetricFamily, name, help_text, labels, samples)
        for name, help_text, labels, samples in self._counters():
            yield _family(CounterMetricFamily, name, help_text, labels, samples)

    def _gauges(self) -> Iterator[tuple[str, str, list[str], Samples]]:
        agent = self._agent
        report = agent.report or EMPTY_REPORT
        volumes = listed_volumes(agent.cluster.node or {})
        by_driver = {(decision.driver,): decision for decision in report.drivers}

        def per_driver(name: str, help_text: str, read: Any) -> tuple[str, str, list[str], Samples]:
            return name, help_text, ["driver"], {labels: read(decision) for labels, decision in by_driver.items()}

        yield per_driver("slots", "Volumes that Kubernetes may attach to this node.", lambda d: d.limit)
        yield per_driver(
            "slots_used",
            "Volumes that the Node lists as attached or in use.",
            lambda d: len(volumes.get(d.driver, ListedHandles()).handles),
        )
        yield per_driver("stranded_slots", "Slots lost to the CSI driver's lower answer.", lambda d: d.stranded)
        yield per_driver("capacity_bytes", "Total bytes that can be attached.", lambda d: d.capacity_bytes)
        yield per_driver(
            "enforced", "1 if the scheduler obeys the limit.", lambda d: d.enforcement and d.enforcement.enforced
        )
        yield per_driver(
            "holder_missing", "1 if nothing holds the pinned count.", lambda d: d.driver in report.unheld_pins
        )
        yield per_driver("unknown_machine_type", "1 if the machine type is in no table.", lambda d: d.unknown_type)
        yield per_driver("set_by_rule", "1 if a rule sets the limit.", lambda d: d.is_set_by_rule)
        foreign: Samples = {
            (decision.driver, kind): slots
            for decision in report.drivers
            for kind, slots in (decision.foreign_slots or {}).items()
        }
        yield "foreign_slots", "Slots held by what Kubernetes did not attach.", ["driver", "kind"], foreign

        up = agent.reporter.inputs.up | {"api": agent.api_problem is None}
        yield "source_up", "1 if the source could be read.", ["source"], {(name,): up[name] for name in up}
        durations: Samples = {(source.name,): source.duration for source in agent.reporter.sources}
        yield "source_duration_seconds", "How long the driver's last answer took.", ["source"], durations
        yield "device_events_up", "1 if kernel device events arrive.", [], {(): agent.has_device_events}

    def _counters(self) -> Iterator[tuple[str, str, list[str], Samples]]:
        agent = self._agent
        writes: Samples = {("node",): agent.node_writes, ("csinode",): agent.enforcer.writes}
        yield "writes", "Changes that the agent made.", ["object"], writes
        errors: Samples = {(str(status),): count for status, count in agent.api_errors.copy().items()}
        yield "api_errors", "Failed API requests, by HTTP status; 0 is no answer.", ["code"], errors
        yield "unreadable_reports", "Corrupt or newer reports that were replaced.", [], {(): agent.unreadable_reports}


def serve(agent: Agent, host: str, port: int) -> None:
    registry = CollectorRegistry()
    registry.register(AgentCollector(agent))
    ProcessCollector(registry=registry)
    metrics_app = make_wsgi_app(registry)
    checks = {"/healthz": agent.unhealthy, "/readyz": agent.unready}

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

    server = Server(host, port)
    server.set_app(app)
    # The default poll interval would wake the process twice a second.
    threading.Thread(target=server.serve_forever, args=(3600,), name="metrics", daemon=True).start()
