"""An OpenID issuer on loopback, which accepts each refresh token once."""

import base64
import contextlib
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.lab.certificates import write_old_style_certificates


def token_that_expires(seconds):
    claims = json.dumps({"exp": int(time.time() + seconds)}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signature"


class Issuer(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.ca_data = write_old_style_certificates(folder, "issuer")["certificate-authority-data"]
        self.ca_file = folder / "ca.crt"
        self.ca_file.write_bytes(base64.b64decode(self.ca_data))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(folder / "apiserver.crt", folder / "apiserver.key")
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.id_token = token_that_expires(3600)
        self.refresh_token = "refresh-0"
        self.secret = "secret"
        self.renewals = 0
        self.asked = []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError), self._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    def user(self, **changes):
        """A kubeconfig's user whose token has expired. A change to None leaves that field out."""
        config = {
            "client-id": "lab",
            "client-secret": self.secret,
            "id-token": token_that_expires(-60),
            "refresh-token": self.refresh_token,
            "idp-issuer-url": self.url,
            "idp-certificate-authority-data": self.ca_data,
        }
        config |= {name.replace("_", "-"): given for name, given in changes.items()}
        return {"auth-provider": {"name": "oidc", "config": {name: given for name, given in config.items() if given}}}

    def grant(self, form, authorization):
        client = (form.get("client_id"), form.get("client_secret"))
        if authorization:
            client = tuple(base64.b64decode(authorization.removeprefix("Basic ")).decode().split(":"))
        if client != ("lab", self.secret):
            return 401, {"error": "invalid_client"}
        if form["refresh_token"] != self.refresh_token:
            return 400, {"error": "invalid_grant", "error_description": f"{form['refresh_token']} is spent"}
        self.renewals += 1
        self.refresh_token = f"refresh-{self.renewals}"
        tokens = {"access_token": "unused", "id_token": self.id_token, "refresh_token": self.refresh_token}
        return 200, tokens | {"token_type": "Bearer"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(200, {"token_endpoint": f"{self.server.url}/token"})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self._answer(*self.server.grant(form, self.headers["Authorization"]))

    def _answer(self, status, document):
        self.server.asked.append(self.path)
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
