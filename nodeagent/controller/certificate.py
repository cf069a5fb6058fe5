"""The server's certificate, which is picked up again when its files change."""

import logging
import ssl
from pathlib import Path

log = logging.getLogger(__name__)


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
