"""The AdmissionReview that the API server sends, and the answer to it."""

import base64
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from nodeagent.base.objects import Json
from nodeagent.base.schema import ApiObject, with_misfits
from nodeagent.base.text import brief
from nodeagent.base.values import value
from nodeagent.kube.object_kinds import OBJECT_KINDS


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

    def misfit(self) -> str | None:
        """Names a field that has another type than Kubernetes gives it. No webhook can judge such an object."""
        name = self.kind.get("kind", "").lower()
        schema = next((kind.schema for kind in OBJECT_KINDS if kind.name == name), ApiObject)
        paths = (path for item in (self.object, self.old_object) for path in with_misfits(item or {}, schema)[1])
        return next((brief(f"{path} has an unexpected type") for path in paths), None)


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
SecretCheck = Callable[[str], Awaitable[bool]]  # Takes what follows the webhook's own path in the URL.
