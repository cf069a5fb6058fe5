"""Finds the cluster and the credentials as kubectl does: in a kubeconfig, or else in the pod's service account."""

import base64
import contextlib
import json
import math
import os
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import quote

import yaml

from nodeagent.base.objects import Json, dig
from nodeagent.base.records import Record
from nodeagent.kube.connection import Access, Credential, NoClusterError, tls_context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TOKEN_FILE_SECONDS = 60
KUBECTL_TIMEOUT = 60
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# Threads that reconnect at once must not spend one refresh token twice.
_lock = threading.RLock()


class _Context(Record):
    """A context of the merged kubeconfig files, with the cluster and the user that it names."""

    name: str
    files: list[Path]
    namespace: str
    cluster: Json
    user: Json


def find_access(kubeconfig: str | None, context: str | None) -> Access:
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        files = [Path(os.path.expanduser(name)) for name in paths.split(os.pathsep) if name]
        with _lock:
            if found := _read_context(files, context):
                return _context_access(found)
        if kubeconfig or context:
            raise ValueError("it is missing or empty")
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise NoClusterError(f"cannot use the kubeconfig {paths}: {error}") from None
    try:
        return _pod_access()
    except (OSError, ValueError) as error:
        raise NoClusterError(f"there is no kubeconfig at {paths}, and this is not a pod: {error}") from None


def _pod_access() -> Access:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise ValueError("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
    if not (SERVICE_ACCOUNT / "ca.crt").exists():
        raise ValueError(f"no service account is mounted at {SERVICE_ACCOUNT}")
    namespace_file = SERVICE_ACCOUNT / "namespace"
    namespace = namespace_file.read_text().strip() if namespace_file.exists() else "default"
    return Access(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        tls=tls_context(str(SERVICE_ACCOUNT / "ca.crt")),
        get_credential=lambda: _read_token(SERVICE_ACCOUNT / "token"),
        namespace=os.environ.get("POD_NAMESPACE") or namespace,
    )


def _read_token(path: Path) -> Credential:
    """The token in a file. It counts as expired after a minute, since the kubelet rotates the file."""
    if not (token := path.read_text().strip()):
        raise ValueError(f"the token file {path} is empty")
    return Credential(f"Bearer {token}", time.time() + TOKEN_FILE_SECONDS)


def _read_context(files: list[Path], name: str | None) -> _Context | None:
    """The context of that name, or the current one. None if the files are missing or empty.

    The first file to name a thing wins.
    """
    entries: dict[tuple[str, str], Json] = {}
    for file in filter(Path.exists, files):
        document = _read_yaml(file)
        name = name or document.get("current-context")
        for kind in ("cluster", "context", "user"):
            for entry in document.get(f"{kind}s") or ():
                entries.setdefault((kind, entry["name"]), _resolved(entry.get(kind) or {}, file.absolute()))
    if not entries:
        return None
    if not name:
        raise ValueError("it has no current-context. Choose one with --context")
    if not (context := entries.get(("context", name))):
        raise ValueError(f"it has no context named {name}")
    cluster = entries.get(("cluster", context.get("cluster", "")), {})
    if "server" not in cluster:
        raise ValueError(f"the context {name} names no cluster that has a server")
    user = entries.get(("user", context.get("user", "")), {})
    return _Context(name, files, context.get("namespace", "default"), cluster, user)


def _read_yaml(file: Path) -> Json:
    try:
        return yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:  # Its message quotes the text, which may be a secret.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"{file} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


def _resolved(fields: Json, file: Path) -> Json:
    """A kubeconfig entry with its `file`, without its empty fields, and with paths taken from that file's folder."""
    resolved = {name: given for name, given in fields.items() if given not in (None, "")}
    resolved |= {name: str(file.parent / resolved[name]) for name in _PATH_FIELDS if name in resolved}
    if os.sep in (command := dig(resolved, "exec", "command") or ""):
        resolved["exec"] = resolved["exec"] | {"command": str(file.parent / command)}
    return resolved | {"file": str(file)}


def _context_access(context: _Context) -> Access:
    tls, authorization = _load_static_credentials(context)
    return Access(
        server=context.cluster["server"].rstrip("/"),
        tls=tls,
        get_credential=lambda: _get_credential(context, tls, authorization),
        namespace=context.namespace,
        context=str(context.name),
        tls_server_name=context.cluster.get("tls-server-name"),
        proxy_url=context.cluster.get("proxy-url"),
        impersonation=_impersonation(context.user),
    )


def _load_static_credentials(context: _Context) -> tuple[ssl.SSLContext, str]:
    """The TLS context with the kubeconfig's certificates, and the Authorization header for its token or password."""
    cluster, user = context.cluster, context.user
    with contextlib.ExitStack() as cleanup:
        ca_file = _file_of(cluster, "certificate-authority", cleanup)
        tls = tls_context(ca_file, verify=cluster.get("insecure-skip-tls-verify") is not True)
        if certificate_file := _file_of(user, "client-certificate", cleanup):
            tls.load_cert_chain(certificate_file, _file_of(user, "client-key", cleanup))
    if "token" in user:
        return tls, f"Bearer {user['token']}".strip()
    if "username" in user and "password" in user:
        return tls, "Basic " + base64.b64encode(f"{user['username']}:{user['password']}".encode()).decode()
    return tls, ""


def _file_of(entry: Json, field: str, cleanup: contextlib.ExitStack) -> str | None:
    """The file that a field names, or a temporary file with the content of the field's `-data` form.

    ssl reads a key only from a file. Nothing else is written, since a read-only root may have no temporary folder.
    """
    if data := entry.get(f"{field}-data"):
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        (folder / field).write_bytes(base64.b64decode(data))
        return str(folder / field)
    if field in entry and not os.path.isfile(entry[field]):
        raise ValueError(f"File does not exist: {entry[field]}")
    return entry.get(field)


def _get_credential(context: _Context, tls: ssl.SSLContext, authorization: str) -> Credential:
    """The user's credential, from the first source that kubectl would use."""
    user = context.user
    provider = dig(user, "auth-provider", "name")
    if provider not in (None, "oidc"):
        plugins = "gke-gcloud-auth-plugin for gcp, or kubelogin for azure"
        raise ValueError(f"kubectl has no {provider} auth provider. Use an exec plugin, such as {plugins}")
    if "tokenFile" in user and (not authorization or os.path.exists(user["tokenFile"])):
        return _read_token(Path(user["tokenFile"]))
    if authorization:
        return Credential(authorization)
    if provider:
        return _current_id_token(context)
    has_certificate = all(name in user or f"{name}-data" in user for name in ("client-certificate", "client-key"))
    if "exec" in user and not has_certificate:
        from nodeagent.kube.exec_plugin import run_plugin  # Not at the top: an agent runs no plugin.

        return run_plugin(user["exec"], context.cluster, tls)
    return Credential("")


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, texts in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", text) for text in texts]
    return tuple((name, str(text)) for name, text in headers if text)


def _current_id_token(context: _Context) -> Credential:
    """The id-token of an `oidc` user. If it has expired, kubectl renews it and writes it to the kubeconfig."""
    with _lock:
        if (token := _id_token(context)).is_current:
            return token
        context = _read_again(context)  # Another command may have renewed the token meanwhile.
        if (token := _id_token(context)).is_current:
            return token
        complaint = _run_kubectl(context)
        if (token := _id_token(_read_again(context))).is_current:  # Even if kubectl's request then failed.
            return token
    raise ValueError(f"the oidc token has expired, and kubectl did not renew it: {complaint}")


def _read_again(context: _Context) -> _Context:
    return _read_context(context.files, context.name) or context


def _id_token(context: _Context) -> Credential:
    if not (token := dig(context.user, "auth-provider", "config", "id-token")):
        return Credential("", expires=0)
    try:
        _, claims, _ = token.split(".")
        expires = json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp", math.inf)
        return Credential(f"Bearer {token}", float(expires))
    except (AttributeError, TypeError, ValueError):
        raise ValueError("the oidc id-token is not a JWT") from None


def _run_kubectl(context: _Context) -> str:
    """Has kubectl make a cheap request in the context. Returns what went wrong, without secrets."""
    # An issuer may accept each refresh token only once, and kubectl spends it before it tries to store the next.
    file = context.user["file"]
    if not os.access(file, os.W_OK):
        return f"{file} is not writable"
    if os.path.exists(f"{file}.lock"):
        return f"{file}.lock exists. Remove it if it is stale"

    command = ["kubectl", "get", "--raw=/version", f"--context={context.name}"]
    env = os.environ | {"KUBECONFIG": os.pathsep.join(map(str, context.files))}
    try:
        done = subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=KUBECTL_TIMEOUT)
    except FileNotFoundError:
        return "kubectl is not on the PATH. Install it, or switch to an exec plugin such as kubelogin"
    except subprocess.TimeoutExpired:
        return f"it did not finish in {KUBECTL_TIMEOUT} s"

    complaint = done.stderr.strip() or "it stored no current token"
    config = dig(context.user, "auth-provider", "config") or {}
    secrets = [config.get(field) for field in ("id-token", "refresh-token", "client-secret")]
    for secret in filter(None, [*secrets, context.cluster.get("proxy-url")]):  # An issuer's error may quote a token.
        complaint = complaint.replace(str(secret), "[redacted]")
    return complaint
