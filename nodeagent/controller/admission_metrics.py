"""How the webhooks answer, and how fast."""

from collections.abc import Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric

from nodeagent.base.metrics import PREFIX
from nodeagent.controller.admission import Request, Response, Webhook

RESULTS = ("allowed", "warned", "refused", "failed")


class AdmissionMetrics:
    def __init__(self) -> None:
        self._results = Counter(PREFIX + "admissions", "Webhook calls.", ["webhook", "result"], registry=None)
        self._seconds = Histogram(PREFIX + "admission_duration_seconds", "Their time.", ["webhook"], registry=None)

    def measured(self, name: str, webhook: Webhook) -> Webhook:
        # Each series exists from the start, so that a rate shows its first count.
        counters = {result: self._results.labels(name, result) for result in RESULTS}
        seconds = self._seconds.labels(name)

        async def answer(request: Request) -> Response:
            if request.dry_run:  # The agents and the leader probe with these.
                return await webhook(request)
            with seconds.time(), counters["failed"].count_exceptions():
                response = await webhook(request)
            counters[_result_of(response)].inc()
            return response

        return answer

    def collect(self) -> Iterator[Metric]:
        yield from self._results.collect()
        yield from self._seconds.collect()


def _result_of(response: Response) -> str:
    if response.denial is not None:
        return "refused"
    return "warned" if response.warnings else "allowed"
