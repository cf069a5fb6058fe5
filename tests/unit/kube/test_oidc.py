"""Renewing the token of a kubeconfig's `oidc` user."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from nodeagent.kube import oidc
from nodeagent.kube.kubeconfig import NoClusterError, find_access
from tests.lab.clouds import CannedServer
from tests.lab.issuer import Issuer, token_that_expires

CLUSTER = {
    "current-context": "lab",
    "clusters": [{"name": "lab", "cluster": {"server": "https://127.0.0.1:9"}}],
    "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
}


@pytest.fixture
def issuer(tmp_path):
    with Issuer(tmp_path / "issuer") as running:
        yield running


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


def write(path, user):
    path.write_text(json.dumps(CLUSTER | {"users": [{"name": "lab", "user": user}]}))


def bearer(paths):
    return dict(find_access(str(paths), None).headers())["Authorization"].removeprefix("Bearer ")


def stored_tokens(document):
    config = document["users"][-1]["user"]["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


@pytest.mark.parametrize(
    ("traits", "changes"),
    [
        pytest.param({}, {}, id="rotating"),
        pytest.param({"rotates": False}, {}, id="no new refresh token"),
        pytest.param({"secret": None}, {}, id="a public client"),
        pytest.param({"takes_header": False}, {}, id="the secret in the form"),
        pytest.param({}, {"id_token": None}, id="no token yet"),
    ],
)
def test_an_expired_token_is_renewed_once_and_written_back(issuer, path, traits, changes):
    vars(issuer).update(traits)
    write(path, issuer.user(**changes))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(bearer, [path] * 4)) == {issuer.id_token}
    assert (stored_tokens(json.loads(path.read_text())), issuer.renewals) == (
        (issuer.id_token, issuer.refresh_token),
        1,
    )


def test_only_the_tokens_change_and_only_in_the_file_that_gave_the_user(issuer, tmp_path):
    first, link, real, last = (tmp_path / name for name in ("first", "link", "real", "last"))
    first.write_text(json.dumps(CLUSTER))
    other = "- name: other\n  user:\n    tokenFile: relative/token\n    expiry: 2020-01-01T00:00:00Z\n    pin: 0123\n"
    real.write_text(f"users:\n{other}{yaml.safe_dump([{'name': 'lab', 'user': issuer.user()}])}")
    real.chmod(0o640)
    link.symlink_to(real)
    write(last, issuer.user())
    untouched = [first.read_text(), last.read_text()]

    assert bearer(f"{first}:{link}:{last}") == issuer.id_token
    assert stored_tokens(yaml.safe_load(real.read_text())) == (issuer.id_token, "refresh-1")
    assert (other in real.read_text(), link.is_symlink(), real.stat().st_mode & 0o777) == (True, True, 0o640)
    assert ([first.read_text(), last.read_text()], list(tmp_path.glob("*.lock"))) == (untouched, [])


def test_a_current_token_is_used_as_it_is(issuer, path):
    token = token_that_expires(60)
    write(path, issuer.user(id_token=token))
    assert (bearer(path), issuer.asked) == (token, [])


def test_with_no_ca_the_issuer_is_verified_against_the_systems_roots(issuer, path, monkeypatch):
    write(path, issuer.user(idp_certificate_authority_data=None))
    with pytest.raises(NoClusterError, match="certificate verify failed"):
        bearer(path)
    assert issuer.asked == []
    monkeypatch.setenv("SSL_CERT_FILE", str(issuer.ca_file))
    assert bearer(path) == issuer.id_token


def test_a_ca_may_be_a_file_and_must_be_the_issuers(issuer, path, tmp_path):
    write(path, issuer.user(idp_certificate_authority_data=None, idp_certificate_authority=str(issuer.ca_file)))
    assert bearer(path) == issuer.id_token
    with Issuer(tmp_path / "other") as other:
        write(path, issuer.user())
        issuer.token_endpoint = other.token_endpoint
        with pytest.raises(NoClusterError, match="certificate verify failed"):
            bearer(path)
        assert other.asked == []


@pytest.mark.parametrize("address", ["url", "token_endpoint", "moved_to"])
def test_nothing_is_asked_without_tls(issuer, path, address):
    with CannedServer({}) as plain:
        setattr(issuer, address, f"http://{plain.address}")
        write(path, issuer.user())
        with pytest.raises(NoClusterError, match="is not https"):
            bearer(path)
        assert plain.asked == []


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"refresh_token": "stale-token"}, "answered 400 invalid_grant$"),
        ({"client_secret": "wrong"}, "answered 401 invalid_client$"),
        ({"refresh_token": None}, "there is no refresh-token"),
        ({"id_token": "opaque"}, "not a JWT"),
    ],
)
def test_a_renewal_that_fails_names_its_cause_and_changes_nothing(issuer, path, changes, cause):
    write(path, issuer.user(**changes))
    before = path.read_text()
    with pytest.raises(NoClusterError, match=cause):
        bearer(path)
    assert (path.read_text(), list(path.parent.glob("*.lock"))) == (before, [])


def test_a_new_refresh_token_is_kept_even_if_no_id_token_came_with_it(issuer, path):
    issuer.id_token = None
    write(path, issuer.user())
    with pytest.raises(NoClusterError, match="no id_token"):
        bearer(path)
    assert stored_tokens(json.loads(path.read_text()))[1] == "refresh-1"


def test_a_refresh_token_is_not_spent_while_the_file_cannot_be_written(issuer, path, monkeypatch):
    monkeypatch.setattr(oidc, "LOCK_TIMEOUT", 0)
    write(path, issuer.user())
    path.with_name("config.lock").touch()
    with pytest.raises(NoClusterError, match=r"config\.lock exists"):
        bearer(path)
    assert (issuer.asked, path.with_name("config.lock").exists()) == ([], True)
