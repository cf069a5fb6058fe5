"""The controller's HTTPS server: its certificate, its webhooks, /healthz and /readyz."""

import logging
import ssl
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from nodeagent.base.serving import Check, HealthEndpoint, health_endpoints
from nodeagent.controller.admission import SecretCheck, Webhook, decode_request
from nodeagent.kube.api import ApiError

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 7 * 2**20  # An object and its old version, of the 3 MiB that the API server takes.


class Certificate:
    def __init__(self, cert_file: Path, key_file: Path) -> None:
        self._files = (cert_file, key_file)
        self._contents = self._read()
        self.context = self._current = self._load()
        self.context.sni_callback = self._before_handshake

    def _before_handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _: object) -> None:
        try:
            if (contents := self._read()) != self._contents:
                self._contents = contents
                self._current = self._load()
                log.info("Loaded a new certificate")
        except OSError as error:  # Perhaps only one of the two files has been replaced so far.
            log.warning("Keeping the old certificate: %s", error)
        connection.context = self._current

    def _read(self) -> list[bytes]:
        return [path.read_bytes() for path in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files)
        return context


def application(
    webhooks: Mapping[str, Webhook],
    unhealthy: Check,
    unready: Check,
    secret_checks: Mapping[str, SecretCheck] | None = None,
) -> web.Application:
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    for path, webhook in webhooks.items():
        handler = _admission(path, webhook, (secret_checks or {}).get(path))
        app.add_routes([web.post(path, handler), web.post(path + "/{secret}", handler)])
    app.add_routes(web.get(path, _health(endpoint)) for path, endpoint in health_endpoints(unhealthy, unready).items())
    return app


def _admission(path: str, webhook: Webhook, check_secret: SecretCheck | None) -> Handler:
    """The handler logs `path`, and never the request's own path, which may hold a secret."""

    async def handle(http: web.Request) -> web.Response:
        try:
            request = decode_request(await http.read())
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
        if decode_error := request.decode_error():
            log.warning("Cannot read the object sent to %s: %s", path, decode_error)
            raise web.HTTPBadRequest(text=f"the object is malformed: {decode_error}\n")
        try:
            if check_secret and not await check_secret(http.match_info.get("secret", "")):
                return web.Response(status=403, text="only the API server may call this webhook\n")
            answer = await webhook(request)
        except ApiError as error:  # An HTTP error, so that the webhook's failurePolicy decides.
            log.warning("Cannot respond on %s: %s", path, error)
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from None
        except Exception as error:
            log.exception("The webhook %s has failed", path)
            raise web.HTTPInternalServerError(text=f"the webhook has failed with {error!r}; see its log\n") from None
        return web.json_response(answer.to_review(request))

    return handle


def _health(endpoint: HealthEndpoint) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        status, text = endpoint()
        return web.Response(status=status, text=text)

    return handle
