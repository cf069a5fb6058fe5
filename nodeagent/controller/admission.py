"""The AdmissionReview that the API server sends, the answer to it, and the webhooks' metrics."""

import base64
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence

import msgspec
from prometheus_client import Counter, Histogram
from prometheus_client.core import Metric

from nodeagent.base.objects import Json
from nodeagent.base.records import Record
from nodeagent.base.schema import ApiObject, with_decode_errors
from nodeagent.base.serving import PREFIX
from nodeagent.base.text import brief
from nodeagent.kube.kinds import OBJECT_KINDS

RESULTS = ("allowed", "warned", "refused", "failed")


class UserInfo(Record):
    username: str = ""
    groups: tuple[str, ...] = ()


class Request(Record):
    uid: str
    operation: str
    kind: dict[str, str]
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    object: Json | None = None
    old_object: Json | None = None
    user_info: UserInfo = UserInfo()

    def decode_error(self) -> str | None:
        """Names a field that has another type than Kubernetes gives it. No webhook can judge such an object."""
        name = self.kind.get("kind", "").lower()
        schema = next((kind.schema for kind in OBJECT_KINDS if kind.name == name), ApiObject)
        paths = (path for item in (self.object, self.old_object) for path in with_decode_errors(item or {}, schema)[1])
        return next((brief(f"{path} has an unexpected type") for path in paths), None)


class _Review(Record):
    request: Request


def decode_request(body: bytes) -> Request:
    """Returns the request of an AdmissionReview, or raises ValueError."""
    try:
        return msgspec.json.decode(body, type=_Review, strict=False).request
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class Response(Record):
    denial: str | None = None
    warnings: Sequence[str] = ()
    patch: Sequence[Json] = ()

    def to_review(self, request: Request) -> Json:
        response: Json = {"uid": request.uid, "allowed": self.denial is None, "warnings": list(self.warnings)}
        if self.denial is not None:
            response["status"] = {"code": 403, "reason": "Forbidden", "message": self.denial}
        if self.patch:
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(self.patch).encode()).decode()}
        return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


Webhook = Callable[[Request], Awaitable[Response]]
SecretCheck = Callable[[str], Awaitable[bool]]  # Takes what follows the webhook's own path in the URL.


class AdmissionMetrics:
    def __init__(self) -> None:
        self._results = Counter(PREFIX + "admissions", "Webhook calls.", ["webhook", "result"], registry=None)
        self._seconds = Histogram(
            PREFIX + "admission_duration_seconds", "The duration of webhook calls.", ["webhook"], registry=None
        )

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
