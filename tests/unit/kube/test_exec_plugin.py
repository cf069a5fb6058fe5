"""Which exec plugins kuberc lets run. The cases follow the source of kubectl 1.36."""

import json
import os
import sys

import pytest

from nodeagent.kube.connection import NoClusterError
from nodeagent.kube.kubeconfig import find_access
from tests.lab.certificates import write_old_style_certificates
from tests.lab.process import run

VERSION = "client.authentication.k8s.io/v1"
HEAD = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
DENY_ALL = HEAD + "credentialPluginPolicy: DenyAll\n"


def allowlist(*entries, policy="Allowlist"):
    return f"{HEAD}credentialPluginPolicy: {policy}\ncredentialPluginAllowlist: [{', '.join(entries)}]\n"


class Laptop:
    """A home with a plugin in `bin`, which is on the PATH, and another of the same name in `other`."""

    def __init__(self, home):
        self.home = home
        (home / ".kube").mkdir()
        for folder in ("bin", "other"):
            reply = {"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": folder}}
            reply["status"]["expirationTimestamp"] = "2000-01-01T00:00:00Z"  # So each request runs the plugin again.
            (home / folder).mkdir()
            (home / folder / "login").write_text(f"#!/bin/sh\n: > {home}/ran\necho '{json.dumps(reply)}'\n")
            (home / folder / "login").chmod(0o755)
        (home / "link").symlink_to(home / "bin")

    def write_kuberc(self, text, name=".kube/kuberc"):
        (self.home / name).write_text(text.replace("~", str(self.home)))
        return str(self.home / name)

    def write_kubeconfig(self, command="login", user=None, **plugin):
        plugin |= {"apiVersion": VERSION, "command": command.replace("~", str(self.home))}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
            "users": [{"name": "a", "user": {"exec": plugin} | (user or {})}],
        }
        (self.home / ".kube/config").write_text(json.dumps(config))
        return str(self.home / ".kube/config")

    def access(self, *arguments, **fields):
        return find_access(self.write_kubeconfig(*arguments, **fields), None)

    def token(self, *arguments, **fields):
        return dict(self.access(*arguments, **fields).headers())["Authorization"].removeprefix("Bearer ")

    def refusal(self, *arguments, **fields):
        with pytest.raises(NoClusterError) as raised:
            self.access(*arguments, **fields)
        assert not self.has_run_a_plugin
        return str(raised.value).replace(str(self.home), "~")

    @property
    def has_run_a_plugin(self):
        return (self.home / "ran").exists()


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=os.pathsep)
    for name in ("KUBERC", "KUBECTL_KUBERC"):
        monkeypatch.delenv(name, raising=False)
    return Laptop(tmp_path)


@pytest.mark.parametrize(
    ("kuberc", "command"),
    [
        ("", "login"),
        (HEAD + "aliases: []", "login"),
        (HEAD + "credentialPluginPolicy: AllowAll", "login"),
        (allowlist("{command: login}"), "login"),
        (allowlist("{name: login}"), "login"),
        (allowlist("{name: login, command: login}"), "login"),
        (allowlist("{command: absent}", "{command: ~/bin/login}"), "login"),
        (allowlist("{command: login}"), "~/bin/login"),
        (allowlist("{command: ~/bin/login}"), "../bin/login"),
        (f"{HEAD}---\n{DENY_ALL}", "login"),
    ],
)
def test_a_plugin_that_is_allowed_runs(laptop, caplog, kuberc, command):
    laptop.write_kuberc(kuberc)
    assert (laptop.token(command), caplog.text) == ("bin", "")


@pytest.mark.parametrize(
    ("kuberc", "command", "cause"),
    [
        (DENY_ALL, "login", "does not allow the exec plugin login: credentialPluginPolicy is DenyAll"),
        (f"---\n{HEAD.replace('v1beta1', 'v9')}--- # Older.\n[\n---\n{DENY_ALL}", "login", "is DenyAll"),
        (DENY_ALL + "later: true", "login", "is DenyAll"),
        (allowlist("{command: sh}"), "login", "~/bin/login is not in credentialPluginAllowlist"),
        (allowlist("{command: login}"), "~/other/login", "~/other/login is not in"),
        (allowlist("{command: ~/other/login}"), "login", "~/bin/login is not in"),
        (allowlist("{command: ~/link/login}"), "login", "~/bin/login is not in"),
        (allowlist("{command: 'log*'}"), "login", "~/bin/login is not in"),
        (HEAD + "credentialPluginPolicy: denyall", "login", "is 'denyall', and not AllowAll"),
        (HEAD + "credentialPluginPolicy: Allowlist", "login", "missing or empty"),
        (allowlist(), "login", "missing or empty"),
        (allowlist("{command: login}", "{comand: sh}"), "login", "has no command"),
        (allowlist("{command: ~/bin/../bin/login}"), "login", "which must be '~/bin/login'"),
        (allowlist("{command: login}", policy="AllowAll"), "login", "but credentialPluginPolicy is AllowAll"),
        (HEAD + "credentialPluginAllowlist: []", "login", "but credentialPluginPolicy is AllowAll"),
    ],
)
def test_any_other_plugin_does_not_run_and_the_error_names_the_file_and_the_cause(laptop, kuberc, command, cause):
    laptop.write_kuberc(kuberc)
    refusal = laptop.refusal(command)
    assert "the kuberc ~/.kube/kuberc " in refusal
    assert cause in refusal


@pytest.mark.parametrize(("name", "setting"), [("KUBERC", "off"), ("KUBECTL_KUBERC", "False")])
def test_kuberc_can_be_switched_off(laptop, monkeypatch, name, setting):
    laptop.write_kuberc(DENY_ALL)
    monkeypatch.setenv(name, setting)
    assert laptop.token() == "bin"


def test_the_file_that_the_environment_names_replaces_the_usual_one_and_must_exist(laptop, monkeypatch, caplog):
    monkeypatch.setenv("KUBERC", str(laptop.home / "named"))
    assert "cannot read the kuberc ~/named, which KUBERC names: No such file" in laptop.refusal()
    laptop.write_kuberc(DENY_ALL, "named")
    assert "the kuberc ~/named does not allow" in laptop.refusal()
    monkeypatch.setenv("KUBERC", "")
    assert (laptop.token(), caplog.text) == ("bin", "")
    laptop.write_kuberc(DENY_ALL)
    monkeypatch.setenv("KUBERC", laptop.write_kuberc(HEAD, "named"))
    assert laptop.token() == "bin"


@pytest.mark.parametrize(
    ("kuberc", "cause"),
    [
        (DENY_ALL + "aliases: [", "not valid YAML"),
        ("\0", "not valid YAML"),
        ("credentialPluginPolicy: DenyAll", "not a Preference"),
        (HEAD + "credentialPluginPolicy: [DenyAll]", "credentialPluginPolicy"),
        (allowlist("{command: login, name: sh}"), "both a command and another name"),
    ],
)
def test_a_broken_file_is_an_error_where_it_is_named_and_else_a_warning(laptop, monkeypatch, caplog, kuberc, cause):
    monkeypatch.setenv("KUBERC", laptop.write_kuberc(kuberc))
    assert cause in laptop.refusal()
    monkeypatch.delenv("KUBERC")
    assert laptop.token() == "bin"
    assert cause in caplog.text


@pytest.mark.parametrize("kuberc", [DENY_ALL.replace("Policy", "Polcy"), DENY_ALL.replace("beta", "alpha")])
def test_a_policy_that_kubectl_would_not_see_gets_a_warning(laptop, caplog, kuberc):
    laptop.write_kuberc(kuberc)
    assert laptop.token() == "bin"
    assert "Ignoring unknown fields" in caplog.text


def test_the_plugins_own_path_does_not_swap_the_program_that_was_allowed(laptop):
    laptop.write_kuberc(allowlist("{command: login}"))
    assert laptop.token(env=[{"name": "PATH", "value": f"{laptop.home}/other"}]) == "bin"


def test_an_allowed_plugin_that_is_missing_gives_its_install_hint(laptop):
    laptop.write_kuberc(allowlist("{command: absent}"))
    assert "install it first" in laptop.refusal("absent", installHint="install it first")


def test_a_token_is_not_renewed_by_a_plugin_that_has_since_been_denied(laptop):
    access = laptop.access()
    laptop.write_kuberc(DENY_ALL)
    with pytest.raises(NoClusterError, match="is DenyAll"):
        access.headers()


@pytest.mark.parametrize(
    "user", [{"token": "own"}, {"client-certificate": "own/apiserver.crt", "client-key": "own/apiserver.key"}]
)
def test_a_user_with_other_credentials_needs_no_plugin(laptop, user):
    write_old_style_certificates(laptop.home / ".kube/own", "own")
    laptop.write_kuberc(DENY_ALL)
    laptop.access(user=user).headers()
    assert not laptop.has_run_a_plugin


def test_the_gcp_auth_provider_runs_no_command(laptop):
    provider = {"name": "gcp", "config": {"cmd-path": "login"}}
    assert "gke-gcloud-auth-plugin" in laptop.refusal(user={"auth-provider": provider})


def test_the_code_for_kuberc_is_not_loaded_without_a_plugin(laptop):
    config = laptop.write_kubeconfig(user={"token": "own"})
    code = f"import sys; from nodeagent.kube.api import Api; Api({config!r}); print(*sys.modules)"
    assert "nodeagent.kube.exec_plugin" not in run(sys.executable, "-c", code).stdout.split()
