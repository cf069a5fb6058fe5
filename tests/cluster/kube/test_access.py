"""The command finds and uses a cluster as kubectl does. Where it can be, each case is put to kubectl too."""

import base64
import itertools
import json
import os
import pty
import re
import subprocess
import sys
import threading
from urllib.parse import quote

import pytest
import urllib3
import yaml
from kubernetes.client.rest import should_bypass_proxies

from nodeagent.base.objects import name_of
from nodeagent.kube.api import NODES, Api, ApiError, in_namespace
from nodeagent.kube.connection import NoClusterError, proxy_from_environment
from nodeagent.kube.watch import Watch
from tests.lab import REPOSITORY, binaries, faults
from tests.lab.agent import ACCOUNT
from tests.lab.certificates import write_old_style_certificates
from tests.lab.chart import NAMESPACE
from tests.lab.control_plane import WITHOUT_KUBELET, ControlPlane
from tests.lab.in_pod import program_in_pod
from tests.lab.issuer import Issuer, token_that_expires
from tests.lab.process import VOLUME_LIMITS, Process, run
from tests.lab.relays import PasswordProxy
from tests.lab.waiting import wait_for

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def kubeconfig(plane, path, cluster=None, user=None):
    config = json.loads(plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] |= user or {}
    path.write_text(json.dumps(config))
    return path


def both_tools(config, *, by_flag=True, program=VOLUME_LIMITS, **options):
    """What kubectl and the command make of one kubeconfig."""
    flags, env = ([f"--kubeconfig={config}"], {}) if by_flag else ([], {"KUBECONFIG": config})
    kubectl = run(binaries.program("kubectl"), "get", f"--raw={NODES}", *flags, env=env, check=False, **options)
    ours = run(program, "prune", "--dry-run", *flags, env=env, check=False, **options)
    assert (ours.returncode == 0) == (kubectl.returncode == 0), ours.stderr + kubectl.stderr
    assert "Traceback" not in ours.stderr
    return ours


def test_a_kubeconfig_that_impersonates_acts_as_that_user(lab):
    user = {"as": "guest", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.example/why": ["one", "two"]}}
    config = kubeconfig(lab.plane, lab.folder / "config", user=user)
    assert 'User "guest" cannot list' in both_tools(config).stderr
    by_kubectl = run(
        binaries.program("kubectl"),
        "auth",
        "whoami",
        "-ojson",
        f"--kubeconfig={config}",
        f"--cache-dir={lab.folder}/cache",
    ).stdout
    assert Api(str(config)).create(WHO_AM_I, {})["status"] == json.loads(by_kubectl)["status"]


@pytest.mark.parametrize("password", [None, "p@ss:w/rd"])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_is_used_with_its_password_and_looks_the_name_up(lab, scheme, password):
    with PasswordProxy(scheme, lab.plane.port, password and f"me:{password}") as proxy:

        def through_proxy(credentials):
            cluster = {"server": f"https://localhost:{lab.plane.port}", "tls-server-name": "kubernetes"}
            cluster["proxy-url"] = f"{scheme}://{credentials}127.0.0.1:{proxy.port}"
            return kubeconfig(lab.plane, lab.folder / "config", cluster)

        config = through_proxy(f"me:{quote(password, safe='')}@" if password else "")
        lab.cli("status", kubeconfig=config)
        assert proxy.asked_for == {"localhost"}
        assert both_tools(config).returncode == 0
        if password:
            refused = both_tools(through_proxy("me:secret@"))
            assert (refused.returncode, "secret" in refused.stderr) == (1, False)


@pytest.mark.parametrize(
    ("env", "server", "proxy"),
    [
        ({"HTTPS_PROXY": "proxy.example:3128"}, "https://api.example", "http://proxy.example:3128"),
        ({"HTTPS_PROXY": "socks5://proxy.example"}, "https://api.example", "socks5://proxy.example"),
        ({"HTTPS_PROXY": "proxy.example", "NO_PROXY": "192.0.2.0/24"}, "https://192.0.2.1:6443", None),
        ({"HTTPS_PROXY": "proxy.example"}, "https://127.0.0.1:6443", None),
        ({"HTTPS_PROXY": "proxy.example"}, "https://[::1]:6443", None),
        ({"HTTPS_PROXY": "proxy.example"}, "https://localhost:6443", None),
        ({"ALL_PROXY": "proxy.example", "HTTP_PROXY": "proxy.example"}, "https://api.example", None),
    ],
)
def test_which_proxy_the_environment_names(monkeypatch, env, server, proxy):
    monkeypatch.setattr("os.environ", env)
    assert proxy_from_environment(server) == proxy


def test_no_proxy_is_read_as_the_library_reads_it(monkeypatch):
    hosts = ["api.example", "API.example:6443", "myapi.example", "a.b.example.", "192.0.2.1:6443", "[2001:db8::1]:443"]
    entries = ["", ".", "*", "example", ".example", "Api.Example", "*.example", "api.example:6443", "example:443"]
    entries += ["192.0.2.1", "192.0.2.1:6443", "192.0.2.9/24", "192.0.2.2", "2.1", "2001:db8::/32", "[2001:db8::1]:443"]
    for host, entry in itertools.product(hosts, entries):
        server, no_proxy = f"https://{host}", f"other.test, {entry} ,"
        monkeypatch.setattr("os.environ", {"HTTPS_PROXY": "proxy.example", "NO_PROXY": no_proxy})
        assert (proxy_from_environment(server) is None) == should_bypass_proxies(server, no_proxy), (host, entry)


def test_an_agent_in_a_pod_works_and_loads_only_what_it_needs(lab):
    node = lab.ec2_node("m7i.large")
    node.add_driver(answer=40)
    program = program_in_pod(lab.plane, lab.folder / "account", node.new_token())
    agent = node.start_agent(program=program, env={"PYTHONVERBOSE": "1"})
    wait_for(node.limit)
    agent.get("/metrics")
    loaded = set(re.findall(r"^import '(.+?)'", agent.log, re.MULTILINE))
    assert "nodeagent.kube.kubeconfig" in loaded
    assert loaded & {"kubernetes", "aiohttp", "nodeagent.fleet.reports", "nodeagent.kube.exec_plugin"} == set()


def exec_user(script, **fields):
    """A user whose exec plugin runs the script, which sets `status`."""
    version = "client.authentication.k8s.io/v1"
    reply = f"print(json.dumps(dict(apiVersion={version!r}, kind='ExecCredential', status=status)))"
    arguments = ["-c", f"import json, os, sys\n{script}\n{reply}"]
    plugin = {"apiVersion": version, "command": sys.executable, "args": arguments, "interactiveMode": "Never"}
    return {"token": None, "exec": plugin | fields}


def admin_token(plane):
    return json.loads(plane.kubeconfig.read_text())["users"][0]["user"]["token"]


@pytest.mark.parametrize(
    ("mode", "has_terminal", "runs"),
    [
        ("Never", True, 2),
        ("IfAvailable", True, 2),
        ("IfAvailable", False, 2),
        ("Always", True, 2),
        ("Always", False, 0),
    ],
)
def test_an_exec_plugin_is_told_what_kubectl_tells_it(lab, mode, has_terminal, runs):
    log = lab.folder / "told"
    log.touch()
    told = "[json.loads(os.environ['KUBERNETES_EXEC_INFO']), os.environ['OWN'], sys.stdin.isatty()]"
    script = f"print(json.dumps({told}), file=open({str(log)!r}, 'a')); status = dict(token={admin_token(lab.plane)!r})"
    user = exec_user(script, interactiveMode=mode, provideClusterInfo=True, env=[{"name": "OWN", "value": "1"}])
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "lab"}}
    cluster = {"tls-server-name": "kubernetes", "extensions": [extension]}
    keyboard, terminal = pty.openpty()
    for descriptor in (keyboard, terminal):
        lab.cleanup.callback(os.close, descriptor)
    config = kubeconfig(lab.plane, lab.folder / "config", cluster, user)
    both_tools(config, stdin=terminal if has_terminal else subprocess.DEVNULL)
    requests = [json.loads(line) for line in log.read_text().splitlines()]
    assert requests == requests[:1] * runs
    assert len(requests) == runs


@pytest.mark.parametrize(
    ("expiry", "runs"), [("2000-01-01T00:00:00Z", 3), ("2999-01-01T00:00:00.5+01:00", 1), (None, 1)]
)
def test_an_exec_plugin_runs_again_only_once_its_token_has_expired(lab, expiry, runs):
    log, status = lab.folder / "runs", {"token": admin_token(lab.plane), "expirationTimestamp": expiry}
    user = exec_user(f"open({str(log)!r}, 'a').write('x'); status = {status!r}")
    api = Api(str(kubeconfig(lab.plane, lab.folder / "config", user=user)))
    for _ in range(2):
        api.get(NODES)
    assert len(log.read_text()) == runs


def test_a_client_certificate_comes_from_the_kubeconfig_or_from_a_plugin_that_renews_it(tmp_path):
    authorities = [write_old_style_certificates(tmp_path / name, name) for name in ("first", "second")]
    ca_file = tmp_path / "clients.crt"
    ca_file.write_bytes(b"".join(base64.b64decode(ca["certificate-authority-data"]) for ca in authorities))
    current = tmp_path / "current"
    current.symlink_to("first")
    files = {"clientCertificateData": f"{current}/apiserver.crt", "clientKeyData": f"{current}/apiserver.key"}
    script = f"status = {{field: open(path).read() for field, path in {files!r}.items()}}"
    plugin = exec_user(f"{script} | dict(expirationTimestamp='2000-01-01T00:00:00Z')")
    static = {"token": None, "client-certificate": "first/apiserver.crt"}
    static["client-key-data"] = base64.b64encode((current / "apiserver.key").read_bytes()).decode()

    with ControlPlane(tmp_path / "plane", server_flags=[*WITHOUT_KUBELET, f"--client-ca-file={ca_file}"]) as plane:
        for user in (static, plugin):
            config = kubeconfig(plane, tmp_path / "config", user=user)
            assert 'User "server" cannot list' in both_tools(config).stderr
        api = Api(str(config))
        current.unlink()
        current.symlink_to("second")
        renewed = api.create(WHO_AM_I, {})["status"]  # The status has the certificate's fingerprint.
        first = Api(str(kubeconfig(plane, tmp_path / "config", user=static))).create(WHO_AM_I, {})["status"]
        assert Api(str(kubeconfig(plane, tmp_path / "config", user=plugin))).create(WHO_AM_I, {})["status"] == renewed
        assert renewed != first


def test_a_token_file_wins_over_a_token_unless_it_is_missing(lab):
    (lab.folder / "token").write_text(admin_token(lab.plane))
    for user in ({"token": "stale", "tokenFile": "token"}, {"tokenFile": "absent"}):
        assert both_tools(kubeconfig(lab.plane, lab.folder / "config", user=user)).returncode == 0


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("import sys; sys.exit('your session has expired')", "your session has expired"),
        ("print('hello')", "failed to decode"),
        ("reply(status={})", "neither a token nor a certificate"),
        (None, "install it first"),
        ("reply(status={'token': TOKEN})", None),
    ],
)
def test_an_exec_plugin_that_fails_stops_the_command(lab, script, cause):
    version = "client.authentication.k8s.io/v1"
    start = f"import json\nTOKEN = {json.loads(lab.plane.kubeconfig.read_text())['users'][0]['user']['token']!r}\n"
    start += f"reply = lambda **more: print(json.dumps(dict(apiVersion={version!r}, kind='ExecCredential', **more)))\n"
    plugin = {"apiVersion": version, "interactiveMode": "Never", "installHint": "install it first"}
    plugin |= {"command": sys.executable, "args": ["-c", start + script]} if script else {"command": "no-such-plugin"}
    done = both_tools(kubeconfig(lab.plane, lab.folder / "config", user={"token": None, "exec": plugin}))
    assert done.returncode == (1 if cause else 0)
    assert (cause or "") in done.stderr
    assert "anonymous" not in done.stderr


def test_an_exec_plugin_that_fails_on_a_terminal_is_named_as_the_cause(lab, monkeypatch):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}
    config = kubeconfig(lab.plane, lab.folder / "config", user={"token": None, "exec": plugin})
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    with pytest.raises(NoClusterError, match="the exec plugin failed"):
        Api(str(config))


def test_of_several_files_the_first_current_context_wins_and_empty_ones_are_passed_over(lab):
    second = json.loads(lab.plane.kubeconfig.read_text()) | {"current-context": "other"}
    second["contexts"] = [{"name": "other", "context": {"cluster": "lab", "user": "guest"}}]
    second["users"] = [{"name": "guest", "user": {"token": "wrong"}}]
    (lab.folder / "second").write_text(json.dumps(second))
    (lab.folder / "empty").touch()
    files = [lab.folder / "absent", lab.folder / "empty", lab.plane.kubeconfig, lab.folder / "second"]
    assert both_tools(":".join(map(str, files)), by_flag=False).returncode == 0
    assert "401" in both_tools(":".join(map(str, reversed(files))), by_flag=False).stderr
    assert "missing or empty" in both_tools(lab.folder / "absent").stderr


def test_kubectl_and_the_command_each_go_on_with_the_oidc_tokens_that_the_other_renewed(lab):
    """A service account's token stands in for the issuer's, since the API server accepts it."""
    with Issuer(lab.folder / "issuer") as issuer:
        issuer.id_token = yaml.safe_load(lab.reader().read_text())["users"][0]["user"]["token"]
        config = kubeconfig(lab.plane, lab.folder / "config", user={"token": None} | issuer.user())
        kubectl = [binaries.program("kubectl"), "get", f"--raw={NODES}", f"--kubeconfig={config}"]
        ours = [VOLUME_LIMITS, "status", f"--kubeconfig={config}"]
        for renewals, command in enumerate([ours, kubectl, ours], start=1):
            run(*command, env={"PATH": os.path.dirname(kubectl[0])})
            assert (issuer.renewals, issuer.refresh_token in config.read_text()) == (renewals, True)
            config.write_text(config.read_text().replace(issuer.id_token, token_that_expires(-60)))


@pytest.mark.slow
def test_on_python_3_13_a_ca_without_key_identifiers_works_and_is_still_verified(tmp_path):
    run(binaries.program("python", "python"), "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", f"--python={tmp_path}/venv/bin/python", "install", "--no-compile"]
    run(*pip, f"--constraint={REPOSITORY}/constraints.txt", REPOSITORY)
    right = write_old_style_certificates(tmp_path / "plane/certs", "right")
    wrong = write_old_style_certificates(tmp_path / "other", "wrong")
    with ControlPlane(tmp_path / "plane") as plane:
        for cluster, cause in (
            (right, None),
            (wrong, "certificate verify failed"),
            (right | {"tls-server-name": "other.example"}, "mismatch"),
        ):
            config = kubeconfig(plane, tmp_path / "config", cluster)
            done = both_tools(config, program=tmp_path / "venv/bin/volume-limits")
            assert done.returncode == (1 if cause else 0)
            assert (cause or "") in done.stderr


@pytest.mark.parametrize("command", [["status"], ["prune", "--dry-run"]])
def test_a_command_that_is_told_to_wait_does(lab, command):
    node, audit_log = lab.node(), lab.plane.folder / "audit.log"
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "volume-limits-viewer"}
    }
    binding["subjects"] = [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": NAMESPACE}]
    lab.create("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", {"name": lab.unique("viewer")}, **binding)
    with faults.throttled(node):
        offset = audit_log.stat().st_size
        process = Process([VOLUME_LIMITS, *command, f"--kubeconfig={node.kubeconfig}"], lab.folder / "command.log")
        lab.cleanup.callback(process.kill)
        wait_for(lambda: audit_log.read_bytes()[offset:].count(b'"code":429') >= 2)
    assert process.popen.wait(120) == 0


def test_a_list_goes_on_after_its_continue_token_has_expired(tmp_path):
    with ControlPlane(tmp_path, server_flags=[*WITHOUT_KUBELET, "--watch-cache=false"]) as plane:
        path, names = in_namespace("default", "configmaps"), [f"c{number:03}" for number in range(501)]
        for name in names:
            plane.api.create(path, {"metadata": {"name": name}})
        items, pages = plane.api.items(path), plane.api.pages(path)
        listed, _ = [next(items)], next(pages)
        version = plane.api.patch(f"{path}/c000", {"data": {"a": "b"}})["metadata"]["resourceVersion"]
        with urllib3.PoolManager() as pool:
            pool.request("POST", f"{plane.etcd_url}/v3/kv/compaction", json={"revision": version, "physical": True})
        with pytest.raises(ApiError, match="410"):
            next(pages)
        assert [name_of(item) for item in (*listed, *items)] == names


@pytest.mark.parametrize("failing", ["on_change", "read"])
def test_a_watch_goes_on_after_an_exception(lab, failing, caplog):
    has_raised = threading.Event()

    def raise_once(*items):
        if items[-1] and not has_raised.is_set():
            has_raised.set()
            raise KeyError("odd")
        return items[-1]

    callbacks = {"read": lambda item: item, "on_change": lambda *_: None, failing: raise_once}
    watch = Watch(Api(str(lab.plane.kubeconfig)), in_namespace(lab.workloads.namespace, "configmaps"), **callbacks)
    watch.thread.start()
    wait_for(lambda: watch.synced)
    for name in ("first", "second"):
        lab.create("v1", "ConfigMap", {"name": name, "namespace": lab.workloads.namespace})
        wait_for(has_raised.is_set)
    wait_for(lambda: (sorted(map(name_of, watch.copy().values())), watch.error), (["first", "second"], None))
    assert "KeyError: 'odd'" in caplog.text


def test_a_path_is_taken_from_the_folder_of_the_file_that_names_it(lab):
    config = json.loads(lab.plane.kubeconfig.read_text())
    (lab.folder / "cluster").write_text(json.dumps(config | {"users": []}))
    (lab.folder / "user").mkdir()
    (lab.folder / "user/token").write_text(config["users"][0]["user"]["token"] + "\n")
    (lab.folder / "user/config").write_text("users: [{name: lab, user: {tokenFile: token}}]")
    assert both_tools(f"{lab.folder}/cluster:{lab.folder}/user/config", by_flag=False).returncode == 0
