"""A child process of the product that serves /metrics, /healthz and /readyz on `metrics_port`."""

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.process import Process


class Served(Process):
    def get(self, path):
        assert self.running, self.log
        try:
            with urllib3.PoolManager(retries=False, timeout=30) as pool:
                return pool.request("GET", f"http://127.0.0.1:{self.metrics_port}{path}")
        except urllib3.exceptions.HTTPError:
            return None

    def status_of(self, path):
        reply = self.get(path)
        return reply.status if reply else None

    def metric(self, name, **labels):
        reply = self.get("/metrics")
        samples = (s for f in text_string_to_metric_families(reply.data.decode() if reply else "") for s in f.samples)
        return next((s.value for s in samples if s.name == f"volume_limits_{name}" and s.labels == labels), None)
