"""Simulated metadata services and the Compute API, and moto, on loopback."""

import contextlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.lab.process import Process, free_port
from tests.lab.waiting import wait_for

SILENT = object()


class CannedServer(ThreadingHTTPServer):
    """Answers each path with text, JSON, a (status, text) pair or SILENT."""

    def __init__(self, replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies = replies
        self.asked = []
        self.closing = threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        path = self.path.partition("?")[0]
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append(path)
        reply = self.server.replies.get(path, (404, ""))
        if reply is SILENT:
            self.server.closing.wait()
            return
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        body = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Metadata-Flavor", "Google")
        self.send_header("Content-Type", "text/plain" if isinstance(content, str) else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = answer  # noqa: N815

    def log_message(self, *_):
        pass


def ec2_metadata(instance_type):
    return {
        "/latest/api/token": "token",
        "/latest/meta-data/instance-type": instance_type,
        "/latest/meta-data/placement/region": "us-east-1",
    }


def gce_metadata(machine_type):
    root, account = "/computeMetadata/v1", "/computeMetadata/v1/instance/service-accounts"
    token = {"access_token": "lab", "expires_in": 3600}
    return {
        "/": "",
        f"{root}/instance/machine-type": f"projects/1/machineTypes/{machine_type}",
        f"{root}/instance/zone": "projects/1/zones/z",
        f"{root}/project/project-id": "p",
        f"{account}/default/": {"email": "default", "scopes": []},
        f"{account}/default/token": token,
    }


def gce_environment(server):
    metadata = dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), server.address)
    return metadata | {"GCE_COMPUTE_ENDPOINT": f"http://{server.address}"}


@contextlib.contextmanager
def moto(folder):
    port = free_port()
    command = [Path(sys.executable).with_name("moto_server"), "--host=127.0.0.1", f"--port={port}"]
    server = Process(command, folder / "moto.log")
    try:
        wait_for(lambda: "Running on" in server.log)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
