"""Someone else's webhook, which admits every pod after a delay."""

import asyncio
import ssl
import sys

from aiohttp import web

from tests.lab import REPOSITORY, chart
from tests.lab.controller import NAME
from tests.lab.process import Process, free_port
from tests.lab.waiting import wait_for


def add_webhook(lab, team, delay, kind="ValidatingWebhookConfiguration"):
    """It borrows the controller's certificate and Service."""
    port, controller = free_port(), lab.controller
    command = [sys.executable, "-m", __name__, controller.lab.folder, port, delay]
    process = Process(command, lab.folder / f"webhook-{port}.log", {"PYTHONPATH": str(REPOSITORY)})
    lab.cleanup.callback(process.kill)
    (secret,) = (item for item in controller.items if item["kind"] == "Secret")
    service = {"name": NAME, "namespace": chart.NAMESPACE, "port": port}
    webhook = {
        "name": "other.lab.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "clientConfig": {"caBundle": secret["data"]["ca.crt"], "service": service},
    }
    lab.create("admissionregistration.k8s.io/v1", kind, {"name": lab.unique("other")}, webhooks=[webhook])
    wait_for(lambda: not team.denial([], dry_run=True) and "called" in process.log)


def _serve(folder, port, delay):
    async def admit(request):
        review = await request.json()
        if review["request"]["dryRun"]:
            print("called", flush=True)
        await asyncio.sleep(delay)
        response = {"uid": review.pop("request")["uid"], "allowed": True}
        return web.json_response(review | {"response": response})

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
    app = web.Application()
    app.router.add_post("/", admit)
    web.run_app(app, host="127.0.0.1", port=port, ssl_context=context, backlog=1024)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
