"""The TLS context that all threads of a client share."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from cryptography.hazmat.primitives import serialization

from nodeagent.kube.connection import tls_context
from tests.lab.certificates import write_old_style_certificates

PASSWORD = b"secret"


@pytest.fixture
def certificate_and_encrypted_key(tmp_path):
    write_old_style_certificates(tmp_path / "own", "own")
    file = tmp_path / "own/apiserver.key"
    key = serialization.load_pem_private_key(file.read_bytes(), None)
    encryption = serialization.BestAvailableEncryption(PASSWORD)
    file.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption))
    return tmp_path / "own/apiserver.crt", file


def connect_to_a_server_that_hangs_up(context):
    client, server = socket.socketpair()
    server.shutdown(socket.SHUT_WR)
    with client, server, pytest.raises(ssl.SSLError):
        context.wrap_socket(client, server_hostname="server")


def test_nothing_reads_or_changes_the_context_while_it_is_being_changed(certificate_and_encrypted_key):
    context, is_changing, may_finish = tls_context(None, verify=False), threading.Event(), threading.Event()

    def ask_for_the_password():  # OpenSSL calls this in the middle of the change.
        is_changing.set()
        may_finish.wait()
        return PASSWORD

    with ThreadPoolExecutor(4) as pool:
        change = pool.submit(context.load_cert_chain, *certificate_and_encrypted_key, ask_for_the_password)
        assert is_changing.wait(60)
        others = [
            pool.submit(connect_to_a_server_that_hangs_up, context),
            pool.submit(context.wrap_bio, ssl.MemoryBIO(), ssl.MemoryBIO()),
            pool.submit(context.set_alpn_protocols, ["http/1.1"]),
        ]
        too_early, _ = wait(others, timeout=0.2)
        may_finish.set()
    assert not too_early
    assert [each.exception() for each in (change, *others)] == [None] * 4


def test_a_server_that_does_not_answer_holds_up_no_other_connection():
    context, (client, server) = tls_context(None, verify=False), socket.socketpair()
    with ThreadPoolExecutor(2) as pool, client, server:
        pool.submit(context.wrap_socket, client, server_hostname="server")
        assert server.recv(1)
        assert pool.submit(connect_to_a_server_that_hangs_up, context).exception(60) is None
