"""Someone else's webhook, which admits every pod: after a delay, or with one of the CHANGES to its containers."""

import asyncio
import base64
import json
import ssl
import sys

from aiohttp import web

from tests.lab import REPOSITORY, chart
from tests.lab.controller import NAME
from tests.lab.process import Process, free_port
from tests.lab.waiting import wait_for

FILLED = {side: {"cpu": "1", "memory": "1Gi"} for side in ("requests", "limits")}


def _set_limits(containers):
    containers[0].setdefault("resources", {})["limits"] = FILLED["limits"]


def _remove_limits(containers):
    containers[0].get("resources", {}).pop("limits", None)


def _fill_where_empty(containers):
    for container in containers:
        container["resources"] = container.get("resources") or FILLED


def _inject_a_sidecar(containers):
    if containers[0]["name"] != "injected":
        containers.insert(0, {"name": "injected", "image": "none"})


CHANGES = {
    "set-limits": _set_limits,
    "remove-limits": _remove_limits,
    "fill": _fill_where_empty,
    "inject": _inject_a_sidecar,
}


class OtherWebhooks:
    """One server for any number of webhooks. It borrows the controller's certificate and Service."""

    def __init__(self, lab, controller, delay=0):
        self.lab, self._controller, self._port = lab, controller, free_port()
        command = [sys.executable, "-m", __name__, controller.lab.folder, self._port, delay]
        self._process = Process(command, lab.folder / f"webhook-{self._port}.log", {"PYTHONPATH": str(REPOSITORY)})
        lab.cleanup.callback(self._process.kill)

    def add(self, team, kind, name, change="none", **fields):
        """Returns the configuration, once the API server calls it for the team's pods."""
        (secret,) = (item for item in self._controller.items if item["kind"] == "Secret")
        path = f"/{change}/{self.lab.unique('call')}"
        service = {"name": NAME, "namespace": chart.NAMESPACE, "port": self._port, "path": path}
        webhook = {
            "name": "other.lab.example",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "clientConfig": {"caBundle": secret["data"]["ca.crt"], "service": service},
        }
        created = self.lab.create("admissionregistration.k8s.io/v1", kind, {"name": name}, webhooks=[webhook | fields])
        wait_for(lambda: not team.denial([], dry_run=True) and f"called {path}\n" in self._process.log)
        return created


def add_webhook(lab, team, delay, kind="ValidatingWebhookConfiguration"):
    OtherWebhooks(lab, lab.controller, delay).add(team, kind, lab.unique("other"))


def _serve(folder, port, delay):
    async def admit(request):
        review = await request.json()
        asked = review.pop("request")
        if asked["dryRun"]:
            print("called", request.path, flush=True)
        await asyncio.sleep(delay)
        response = {"uid": asked["uid"], "allowed": True}
        if change := CHANGES.get(request.match_info["change"]):
            change(containers := asked["object"]["spec"]["containers"])
            patch = json.dumps([{"op": "replace", "path": "/spec/containers", "value": containers}])
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        return web.json_response(review | {"response": response})

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
    app = web.Application()
    app.router.add_post("/{change}/{call}", admit)
    web.run_app(app, host="127.0.0.1", port=port, ssl_context=context, backlog=1024)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
