"""Requests to the API server, with timeouts and one kind of error.

The typed client would double the agent's memory, and it rejects a CSINode that has no drivers.
"""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from typing import Any, Protocol
from urllib.parse import urlencode

import urllib3
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.gaps import Gap, Missing
from nodeagent.base.names import is_dns_name
from nodeagent.base.objects import Json, dig, parse_timestamp
from nodeagent.base.records import T
from nodeagent.base.schema import Schema
from nodeagent.kube.connection import NoClusterError, connection_pool
from nodeagent.kube.errors import ClusterError, NoAccessError, NotSavedError
from nodeagent.kube.kubeconfig import find_access
from nodeagent.kube.lists import Decode, Page, decode_plain, items_in

RENEWALS_IN_A_LEASE = 5

NODES = "/api/v1/nodes"
CSI_NODES = "/apis/storage.k8s.io/v1/csinodes"
CSI_DRIVERS = "/apis/storage.k8s.io/v1/csidrivers"
STORAGE_CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
VOLUME_ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
PERSISTENT_VOLUMES = "/api/v1/persistentvolumes"
CLAIMS = "/api/v1/persistentvolumeclaims"
PODS = "/api/v1/pods"
NAMESPACES = "/api/v1/namespaces"
EVENTS = "/api/v1/events"
DAEMON_SETS = "/apis/apps/v1/daemonsets"
DEPLOYMENTS = "/apis/apps/v1/deployments"
DISRUPTION_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
RESOURCE_QUOTAS = "/api/v1/resourcequotas"
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
DEVICE_CLASSES = "/apis/resource.k8s.io/v1/deviceclasses"
PROJECT_QUOTAS = "/apis/volumelimits.io/v1alpha1/projectquotas"
NODE_POOLS = "/apis/karpenter.sh/v1/nodepools"
NODE_OVERLAYS = "/apis/karpenter.sh/v1alpha1/nodeoverlays"
MUTATING_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
VALIDATING_WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 20
PAGE_SIZE = 500
PAGE_BYTES = 3_000_000  # For each page etcd counts all the keys that remain, so small objects come in longer pages.
MOST_EXPIRED_PAGES = 5
REQUESTS_AT_ONCE = 8
STREAMS_LISTS_FROM = (1, 33)
# As kubectl: only an answer with Retry-After is tried again, whatever the method, up to ten times.
_WAIT_WHEN_TOLD = urllib3.Retry(10, connect=False, read=False, other=0, allowed_methods=None, raise_on_status=False)


class ApiReader(Protocol):
    """The requests that only read. `Api` describes each."""

    gaps: tuple[Gap, ...]

    @property
    def default_namespace(self) -> str: ...

    def now(self) -> float: ...

    def get(self, path: str) -> Json: ...

    def find(self, path: str) -> Json | None: ...

    def find_named(self, collection: str, name: str) -> Json | None: ...

    def items(self, path: str, decode: Decode[Any] = ..., /, **query: str) -> Iterator[Any]: ...

    def recent_items(self, path: str, decode: Decode[Schema]) -> Iterator[tuple[str, Schema]]: ...

    def recent_selection(self, path: str, decode: Decode[Schema], field_selector: str) -> list[Schema]: ...

    def is_lease_held(self, path: str) -> bool: ...


def release_of(version: Json) -> tuple[int, int]:
    return int(version["major"]), int(version["minor"].rstrip("+"))


def emulated_release_of(version: Json) -> tuple[int, int]:
    """The release whose feature gates are on by default. With --emulated-version that is not the binary's."""
    if not version.get("emulationMinor"):
        return release_of(version)
    return int(version.get("emulationMajor") or version["major"]), int(version["emulationMinor"].rstrip("+"))


def is_served(api: ApiReader, collection: str) -> bool:
    """Whether the cluster has that kind of object. Anyone may ask, while a list gives 403 before it gives 404."""
    group_version, _, resource = collection.rpartition("/")
    return any(each["name"] == resource for each in dig(api.find(group_version), "resources") or ())


def scheduler_reads_keys(api: ApiReader) -> bool:
    """Whether the scheduler reads a Node's `attachable-volumes-*` keys, as it does up to Kubernetes 1.31."""
    return release_of(api.get("/version")) < (1, 32)


def is_held(read_lease: Callable[[], Json | None]) -> bool:
    """Whether a live replica holds the Lease.

    A Lease that looks old is read again, since our clock may differ from the leader's.
    """
    spec: Json = dig(read_lease(), "spec") or {}
    if not spec:
        return False
    duration = spec.get("leaseDurationSeconds", 0)
    if spec.get("holderIdentity") and abs(time.time() - parse_timestamp(spec["renewTime"])) < duration:
        return True
    time.sleep(min(duration / RENEWALS_IN_A_LEASE + 1, 15))
    later = dig(read_lease(), "spec")
    return later != spec and bool(dig(later, "holderIdentity"))


def selector_of(labels: Mapping[str, str]) -> str:
    return ",".join(f"{key}={label}" for key, label in labels.items())


def in_namespace(namespace: str, resource: str, name: str = "") -> str:
    return f"{NAMESPACES}/{namespace}/{resource}/{name}".rstrip("/")


class ApiError(ClusterError):
    """A request that failed. `status` is the HTTP status, or 0 where no answer came."""

    def __init__(self, status: int, message: str, retry_after: float = 0, continue_token: str = "") -> None:
        super().__init__(f"the API server returned {status}: {message}" if status else message)
        self.status = status
        self.message = message
        self.retry_after = retry_after
        self.continue_token = continue_token  # Offered in the place of one that has expired.


class SilenceError(ApiError):
    def __init__(self, seconds: float) -> None:
        super().__init__(0, f"the connection was silent for {seconds:g} s. A proxy may be dropping idle ones")


class ForbiddenError(ApiError, NoAccessError):
    pass


class Api:
    """A client of the API server. A `patient` one waits when told to; a loop with its own back-off is not."""

    field_manager = names.PRODUCT
    gaps: tuple[Gap, ...] = ()

    def __init__(self, kubeconfig: str | None = None, context: str | None = None, *, patient: bool = False) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._retries = _WAIT_WHEN_TOLD if patient else False
        self._has_stream_failed = False
        self._connect()
        self.on_error: Callable[[ApiError], None] = lambda _: None

    @property
    def default_namespace(self) -> str:
        """The namespace in which kubectl would look."""
        return self._access.namespace

    @property
    def cluster_name(self) -> str | None:
        """The name of the kubeconfig's context. None in a pod that has no kubeconfig."""
        return self._access.context

    def now(self) -> float:
        """The time of what is read, as Unix time."""
        return time.time()

    def is_lease_held(self, path: str) -> bool:
        return is_held(lambda: self.find(path))

    def get(self, path: str, **query: str) -> Json:
        return self._call("GET", path, query)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def find_named(self, collection: str, name: str) -> Json | None:
        """Like `find`, for a name that someone typed into an object and the API server has not checked."""
        return self.find(f"{collection}/{name}") if is_dns_name(name) else None

    def pages(self, path: str, decode: Decode[Any] = decode_plain, /, **query: str) -> Iterator[Page[Any]]:
        """The list, a page at a time. Each is emptied when the next is asked for."""
        query = query | {"limit": str(PAGE_SIZE)}
        while True:
            page, size = self._page(path, decode, query)
            next_limit = max(PAGE_SIZE, PAGE_BYTES * len(page.items or ()) // size)
            yield page
            if not page.metadata.continue_token:
                return
            page.items = None  # Or two would be in memory at once.
            query |= {"continue": page.metadata.continue_token, "limit": str(next_limit)}

    def items(self, path: str, decode: Decode[Any] = decode_plain, /, **query: str) -> Iterator[Any]:
        """The list's items. Unlike `pages`, this outlasts its first version, so they may be of different moments."""
        for _ in range(MOST_EXPIRED_PAGES):
            try:
                for page in self.pages(path, decode, **query):
                    yield from page.items or ()
                return
            except ApiError as error:
                if not error.continue_token:
                    raise
                query["continue"] = error.continue_token
        raise ApiError(410, f"the list of {path.rpartition('/')[2]} keeps expiring")

    def recent_items(self, path: str, decode: Decode[Schema]) -> Iterator[tuple[str, Schema]]:
        """The list's items with their keys, for a report. None is older than this call.

        A long list comes in one answer from the API server's cache, which is cheaper. If that fails, as when it
        outlasts the server's timeout or the cache lags, the rest comes in pages, and so do later lists.
        """
        page, _ = self._page(path, decode, {"limit": str(PAGE_SIZE)})
        if not page.metadata.continue_token:
            yield from ((item.metadata.key, item) for item in page.items or ())
            return
        page.items = None

        given: set[str] = set()
        # An older server would build the whole answer in its memory.
        if not self._has_stream_failed and emulated_release_of(self.get("/version")) >= STREAMS_LISTS_FROM:
            try:
                for item in self._cached_items(path, decode, page.metadata.version):
                    given.add(key := item.metadata.key)
                    yield key, item
                return
            except ApiError:
                self._has_stream_failed = True
        yield from ((key, item) for item in self.items(path, decode) if (key := item.metadata.key) not in given)

    def recent_selection(self, path: str, decode: Decode[Schema], field_selector: str) -> list[Schema]:
        """The few items that a selector leaves of a list. None is older than this call."""
        cached = self.cached_selections(path, decode, [field_selector])
        return list(self.items(path, decode, fieldSelector=field_selector)) if cached is None else cached

    def cached_selections(self, path: str, decode: Decode[Schema], selectors: Iterable[str]) -> list[Schema] | None:
        """What the field selectors leave of a long list, from the API server's cache: etcd would read every item.

        No item is older than this call. Returns None for a short list, and where the cache lags.
        """
        first, _ = self._page(path, decode, {"limit": "1"})
        if first.metadata.remaining <= PAGE_SIZE or self._has_stream_failed:
            return None

        def select(selector: str) -> list[Schema]:
            return list(self._cached_items(path, decode, first.metadata.version, fieldSelector=selector))

        try:
            with futures.ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
                return [item for items in threads.map(select, selectors) for item in items]
        except ApiError:
            self._has_stream_failed = True
            return None

    def _page(self, path: str, decode: Decode[T], query: dict[str, str]) -> tuple[Page[T], int]:
        """One page, and its size in bytes."""
        reply = self._send("GET", path, query, None, "", READ_TIMEOUT)
        with self._reading_an_answer():
            return decode(reply.data), len(reply.data)

    def _cached_items(self, path: str, decode: Decode[T], version: str, **query: str) -> Iterator[T]:
        query |= {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        # A cache that lags says to try again, each time after three seconds. Pages are quicker.
        reply = self._send("GET", path, query, None, "", READ_TIMEOUT, encoding="gzip", may_wait=False)
        with contextlib.closing(reply), self._reading_an_answer():
            yield from items_in(reply.stream(2**20, decode_content=True), decode)

    @contextlib.contextmanager
    def _reading_an_answer(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise self._failed(ApiError(0, f"the API server's response broke off ({type(error).__name__})")) from None

    def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return self._call("POST", path, self._write_options(dry_run), body)

    def replace(self, path: str, body: Json) -> Json:
        return self._call("PUT", path, self._write_options(dry_run=False), body)

    def save(self, collection: str, body: Json) -> Json:
        """Replaces the version that `body` names, or creates the object if it names none."""
        if body["metadata"].get("resourceVersion"):
            return self.replace(f"{collection}/{body['metadata']['name']}", body)
        return self.create(collection, body)

    def patch(self, path: str, body: Json, kind: str = MERGE, *, dry_run: bool = False) -> Json:
        return self._call("PATCH", path, self._write_options(dry_run), body, kind)

    def delete(self, path: str) -> None:
        try:
            self._call("DELETE", path, {})
        except ApiError as error:
            if error.status != 404:
                raise

    def stream(self, path: str, read_timeout: float, **query: str) -> Iterator[Json]:
        """Returns once the server has accepted the request, with its lines of JSON still to come."""
        return self._lines(self._send("GET", path, query, None, "", read_timeout), read_timeout)

    def _lines(self, reply: urllib3.BaseHTTPResponse, read_timeout: float) -> Iterator[Json]:
        try:
            for line in reply:
                yield json.loads(line)
        except urllib3.exceptions.ReadTimeoutError:
            raise self._failed(SilenceError(read_timeout)) from None
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise self._failed(ApiError(0, f"the watch broke off ({type(error).__name__})")) from None
        finally:
            reply.close()

    def _call(self, method: str, path: str, query: dict[str, str], body: Json | None = None, kind: str = "") -> Json:
        reply = self._send(method, path, query, body, kind, READ_TIMEOUT)
        with self._reading_an_answer():
            document: Json = json.loads(reply.data)
        return document

    def _send(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        body: Json | None,
        kind: str,
        read_timeout: float,
        encoding: str = "identity",
        may_wait: bool = True,
    ) -> urllib3.BaseHTTPResponse:
        def attempt() -> urllib3.BaseHTTPResponse:
            headers = urllib3.HTTPHeaderDict(self._access.headers())
            headers.update({"Accept": JSON, "Content-Type": kind or JSON, "User-Agent": names.PRODUCT})
            headers["Accept-Encoding"] = encoding
            return self._pool.request(
                method,
                f"{self._access.server}{path}?{urlencode(query)}",
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT, read=read_timeout),
                retries=self._retries if may_wait else False,
                redirect=False,
                preload_content=False,
            )

        try:
            reply = attempt()
            if reply.status == 401:  # The credentials may have been rotated; the client rereads them only on a timer.
                reply.drain_conn()
                self._connect()
                reply = attempt()
            if reply.status >= 300:
                raise self._failed(_error_in(reply))
        except (urllib3.exceptions.HTTPError, NoClusterError) as error:
            cause = error.__cause__ or error
            reason = getattr(cause, "strerror", None) or str(cause)
            message = f"cannot reach the API server at {self._access.server}: {reason}"
            raise self._failed(ApiError(0, message)) from None
        return reply

    def _failed(self, error: ApiError) -> ApiError:
        self.on_error(error)
        return error

    def _connect(self) -> None:
        access = find_access(self._kubeconfig, self._context)
        self._access, self._pool = access, connection_pool(access)

    def _write_options(self, dry_run: bool) -> dict[str, str]:
        return {"fieldManager": self.field_manager} | ({"dryRun": "All"} if dry_run else {})


def _error_in(reply: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        status = json.loads(reply.data)
        message, continue_token = status["message"], dig(status, "metadata", "continue") or ""
    except (ValueError, KeyError, TypeError):  # From a proxy or the server's rate limiter.
        message, continue_token = reply.data[:200].decode(errors="replace").strip(), ""
    retry_after = reply.headers.get("Retry-After", "")
    kind = ForbiddenError if reply.status == 403 else ApiError
    return kind(reply.status, message, min(int(retry_after), 60) if retry_after.isdecimal() else 0, continue_token)


def retry_on_conflict(attempt: Callable[[], T], tries: int = 8) -> T:
    """Runs `attempt`, which reads, changes and writes an object, and again when someone else wrote in between."""
    for _ in range(tries - 1):
        try:
            return attempt()
        except ApiError as error:
            if error.status != 409:
                raise
    return attempt()


def gap_of(missing: Missing, error: ClusterError) -> Gap:
    if isinstance(error, NotSavedError):
        return replace(error.gap, missing=missing)
    return Gap(missing, str(error))


@contextlib.contextmanager
def noting_gap(missing: Missing, gaps: list[Gap]) -> Iterator[None]:
    """Turns a missing permission, or a kind that was not saved, into an item of `gaps`."""
    try:
        yield
    except NoAccessError as error:
        gaps.append(gap_of(missing, error))
