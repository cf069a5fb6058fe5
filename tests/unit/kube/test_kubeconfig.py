"""Credentials from a kubeconfig and from a pod's service account, without a cluster."""

import base64
import json
import sys
import tempfile

import pytest

from nodeagent.kube import kubeconfig
from nodeagent.kube.connection import NoClusterError, connection_pool
from nodeagent.kube.kubeconfig import find_access
from tests.lab.certificates import write_old_style_certificates

VERSION = "client.authentication.k8s.io/v1"


def config_text(user, **cluster):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1", **cluster}}],
        "users": [{"name": "a", "user": user}],
    }
    return json.dumps(config)


def plugin_that_prints(status):
    reply = json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": status})
    return {"exec": {"apiVersion": VERSION, "command": sys.executable, "args": ["-c", f"print({reply!r})"]}}


@pytest.fixture
def access_of(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERC", "off")

    def access(text):
        (tmp_path / "config").write_text(text)
        return find_access(str(tmp_path / "config"), None)

    return access


@pytest.fixture
def account(tmp_path, monkeypatch):
    folder = tmp_path / "account"
    ca = write_old_style_certificates(folder, "cluster")["certificate-authority-data"]
    (folder / "ca.crt").write_bytes(base64.b64decode(ca))
    (folder / "token").write_text("first\n")
    (folder / "namespace").write_text("own")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", folder)
    env = {"KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "1", "KUBECONFIG": str(folder / "absent")}
    monkeypatch.setattr("os.environ", env)
    return folder


def test_a_pod_uses_its_service_account(account):
    access = find_access(None, None)
    assert (access.server, access.namespace) == ("https://[::1]:1", "own")
    assert (access.headers(), len(access.tls.get_ca_certs())) == ([("Authorization", "Bearer first")], 1)


@pytest.mark.parametrize("name", ["token", "ca.crt"])
@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_a_pod_does_not_go_on_without_its_token_or_ca(account, name, spoil):
    spoil(account / name)
    with pytest.raises(NoClusterError, match="this is not a pod"):
        find_access(None, None)


def test_a_token_file_is_read_again_as_it_rotates(account, access_of, monkeypatch):
    monkeypatch.setattr(kubeconfig, "TOKEN_FILE_SECONDS", 0)
    accesses = [find_access(None, None), access_of(config_text({"tokenFile": "account/token"}))]
    (account / "token").write_text("second")
    assert [access.headers() for access in accesses] == [[("Authorization", "Bearer second")]] * 2


def test_a_user_may_have_a_password(access_of):
    assert access_of(config_text({"username": "a", "password": "b"})).headers() == [("Authorization", "Basic YTpi")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("users:\n- user: {token: *hush}", "not valid YAML at line 2"),
        ("users:\n- user: {token: 'hush", "not valid YAML at line 2"),
        (config_text({"token": "hush\nhush"}), "line break"),
        (config_text({"auth-provider": {"name": "azure", "config": {"access-token": "hush"}}}), "kubelogin"),
        (config_text({"token": "hush"}, **{"proxy-url": "http://me:hush/@127.0.0.1:1"}), "percent-encoded"),
        (config_text({"token": "hush", "client-certificate": "absent"}), "File does not exist"),
        (config_text(plugin_that_prints({"token": ["hush"]})), "failed to decode"),
        (config_text(plugin_that_prints({"clientCertificateData": "hush", "clientKeyData": "hush"})), "PEM"),
        (config_text({"token": "hush"}).replace('"current-context": "a"', '"current-context": "b"'), "context named b"),
    ],
    ids=range(9),
)
def test_an_error_names_its_cause_and_no_secret(access_of, text, cause):
    with pytest.raises(NoClusterError, match=cause) as raised:
        connection_pool(access_of(text))
    assert "hush" not in str(raised.value)


def test_no_key_stays_in_a_temporary_file(account, access_of, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    certificate, key = ((account / name).read_text() for name in ("apiserver.crt", "apiserver.key"))
    fields = {"client-certificate-data": certificate, "client-key-data": key}
    for _ in range(2):  # The library remembers the files that it wrote the first time.
        access_of(config_text({field: base64.b64encode(text.encode()).decode() for field, text in fields.items()}))
    access_of(config_text(plugin_that_prints({"clientCertificateData": certificate, "clientKeyData": key})))
    assert list((tmp_path / "temporary").iterdir()) == []


def test_a_kubeconfig_that_names_its_files_needs_no_temporary_folder(account, access_of, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    user = {"client-certificate": "account/apiserver.crt", "client-key": "account/apiserver.key"}
    access = access_of(config_text(user, **{"certificate-authority": "account/ca.crt"}))
    assert len(access.tls.get_ca_certs()) == 1
