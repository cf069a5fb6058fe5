"""The AdmissionReview that the API server sends, and the answer to it."""

import base64
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from nodeagent.base.objects import Json
from nodeagent.base.values import value


@value
class Request:
    uid: str
    operation: str
    kind: dict[str, str]
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    object: Json | None = None
    old_object: Json | None = None
    user_info: Json | None = None


@value
class Review:
    request: Request


@dataclass(frozen=True)
class Response:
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
