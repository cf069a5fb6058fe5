"""The real kubectl renews the token of a kubeconfig's `oidc` user."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from nodeagent.kube.connection import NoClusterError
from nodeagent.kube.kubeconfig import find_access
from tests.lab import binaries
from tests.lab.issuer import Issuer, token_that_expires


@pytest.fixture
def issuer(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", os.path.dirname(binaries.program("kubectl")))
    with Issuer(tmp_path / "issuer") as running:
        yield running


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


def cluster_of(issuer):
    """The issuer stands in for the API server too."""
    cluster = {"server": f"{issuer.url}/cluster", "certificate-authority-data": issuer.ca_data}
    return {
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    }


def write(path, issuer, **changes):
    path.write_text(json.dumps(cluster_of(issuer) | {"users": [{"name": "lab", "user": issuer.user(**changes)}]}))


def token_of(access):
    return dict(access.headers())["Authorization"].removeprefix("Bearer ")


def bearer(paths, context=None):
    return token_of(find_access(str(paths), context))


def stored_tokens(path):
    config = yaml.safe_load(path.read_text())["users"][-1]["user"]["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


@pytest.mark.parametrize("changes", [{}, {"id_token": None}])
def test_an_expired_token_is_renewed_once_and_written_back(issuer, path, changes):
    write(path, issuer, **changes)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(bearer, [path] * 4)) == {issuer.id_token}
    assert (stored_tokens(path), issuer.renewals) == ((issuer.id_token, issuer.refresh_token), 1)


def test_kubectl_gets_the_same_files_and_context(issuer, tmp_path, monkeypatch):
    first, second, last = (tmp_path / name for name in ("first", "second", "last"))
    first.write_text(json.dumps(cluster_of(issuer) | {"current-context": "other"}))
    second.write_text(json.dumps({"users": [{"name": "lab", "user": issuer.user()}]}))
    write(last, issuer)
    monkeypatch.setenv("KUBECONFIG", str(last))
    untouched = [first.read_text(), last.read_text()]

    assert bearer("~/first:~/second:~/last", "lab") == issuer.id_token
    assert stored_tokens(second) == (issuer.id_token, "refresh-1")
    assert ([first.read_text(), last.read_text()], list(tmp_path.glob("*.lock"))) == (untouched, [])


def test_a_current_token_is_used_as_it_is_and_needs_no_kubectl(issuer, path, monkeypatch):
    monkeypatch.setenv("PATH", str(path.parent))
    token = token_that_expires(60)
    write(path, issuer, id_token=token)
    assert (bearer(path), issuer.asked) == (token, [])


def test_a_token_that_expires_while_the_command_runs_is_renewed(issuer, path):
    write(path, issuer, id_token=token_that_expires(12))
    access = find_access(str(path), None)
    time.sleep(2)
    assert (token_of(access), issuer.renewals) == (issuer.id_token, 1)


def test_without_kubectl_an_expired_token_is_an_error_that_says_what_to_do(issuer, path, monkeypatch):
    monkeypatch.setenv("PATH", str(path.parent))
    write(path, issuer)
    with pytest.raises(NoClusterError, match=r"the oidc token has expired.*kubectl is not on the PATH\. Install it"):
        bearer(path)
    assert issuer.asked == []


def test_with_no_ca_the_issuer_is_verified_against_the_systems_roots(issuer, path, monkeypatch):
    write(path, issuer, idp_certificate_authority_data=None)
    with pytest.raises(NoClusterError, match="failed to verify certificate"):
        bearer(path)
    assert issuer.asked == []
    monkeypatch.setenv("SSL_CERT_FILE", str(issuer.ca_file))
    assert bearer(path) == issuer.id_token


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"refresh_token": "stale-token"}, "invalid_grant"),
        ({"client_secret": "wrong"}, "invalid_client"),
        ({"refresh_token": None}, "cannot refresh without refresh-token"),
        ({"id_token": "opaque"}, "not a JWT"),
    ],
)
def test_a_renewal_that_fails_names_its_cause_but_no_secret_and_changes_nothing(issuer, path, changes, cause):
    write(path, issuer, **changes)
    before = path.read_text()
    with pytest.raises(NoClusterError, match=cause) as raised:
        bearer(path)
    assert not any(secret in str(raised.value) for secret in changes.values() if secret)
    assert (path.read_text(), list(path.parent.glob("*.lock"))) == (before, [])


def test_a_refresh_token_is_not_spent_while_the_file_cannot_be_written(issuer, path):
    write(path, issuer)
    path.with_name("config.lock").touch()
    with pytest.raises(NoClusterError, match=r"config\.lock exists"):
        bearer(path)
    assert (issuer.asked, path.with_name("config.lock").exists()) == ([], True)
