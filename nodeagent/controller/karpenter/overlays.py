"""Keeps the NodeOverlays in step with the live nodes, the tables and the rules. Only the leader does.

When slot requests must pause, the leader writes why on the probe overlay, where every replica and report reads it.
"""

import logging
import math
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.names import SLOT_RESOURCE_AMOUNT, slot_resource
from nodeagent.base.objects import Json, labels_of, name_of
from nodeagent.base.text import plural
from nodeagent.controller.cache import Cache, View
from nodeagent.findings import MachineLimit, RuleSet
from nodeagent.fleet.karpenter.amounts import (
    ANY_OTHER_TYPE,
    SteadyAmounts,
    expected_amounts,
    measured_amounts,
    named_types,
)
from nodeagent.fleet.karpenter.overlays import (
    amounts_in,
    drivers_with_slots,
    ours_of,
    wanted_overlays,
    why_left_alone,
    writes_toward,
)
from nodeagent.fleet.model.karpenter import (
    PAUSE_ANNOTATION,
    PROBE_OVERLAY,
    MachineTypes,
    NodePool,
    Overlay,
    read_node_pool,
    read_overlay,
    read_windows_pool,
)
from nodeagent.fleet.model.nodes import Node, read_csidriver, read_csinode, read_node
from nodeagent.fleet.model.snapshot import Snapshot, read_config_map
from nodeagent.kube.api import (
    CSI_DRIVERS,
    CSI_NODES,
    MUTATING_WEBHOOKS,
    NODE_OVERLAYS,
    NODE_POOLS,
    NODES,
    Api,
    ApiError,
    in_namespace,
)
from nodeagent.limits.inputs import read_keys

# The webhook's answer to the leader's dry run. It is a token and not a sentence, since the leader looks for it.
DRY_RUN_DENIAL = "volumelimits.io/slot-requests-webhook-called"
ASK_KARPENTER_EVERY = 60.0  # Each time, Karpenter works out all its machine types again.
KARPENTER_ANSWERS_WITHIN = 15.0
WEBHOOK_IS_CALLED_WITHIN = 5.0  # One call may be lost, as while the Service learns of a new replica.

_NOT_CALLED = (
    "the API server cannot call the webhook. Check that the controller's certificate has not expired, that the "
    "webhook's caBundle matches it, and that no firewall or NetworkPolicy blocks the port"
)
_NO_ANSWER = (
    "Karpenter no longer reads NodeOverlays, though they still show as Ready. Check that Karpenter runs, with the "
    "feature gate NodeOverlay=true"
)

log = logging.getLogger(__name__)

ListMachines = Callable[[Iterable[str]], Mapping[str, MachineLimit]]  # Takes names and globs.


def _is_ours(configuration: Json) -> bool:
    return names.SLOT_REQUESTS_LABELS.items() <= labels_of(configuration).items()


def _read_as_owner(configuration: Json) -> Json | None:
    if not _is_ours(configuration):
        return None
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return kind | {"name": name_of(configuration), "uid": configuration["metadata"]["uid"]}


def _read_reinvoked(configuration: Json) -> bool | None:
    """True for someone else's configuration with a webhook that may be reinvoked for a pod."""
    webhooks = (
        webhook for webhook in configuration.get("webhooks") or () if webhook.get("reinvocationPolicy") == "IfNeeded"
    )
    rules = (rule for webhook in webhooks for rule in webhook.get("rules") or ())
    resources = {resource for rule in rules for resource in rule["resources"]}
    return True if resources & {"pods", "*", "*/*"} and not _is_ours(configuration) else None


def _what_matters_of(node: Node | None) -> object:
    """A Node changes with every attach, and that needs no reconcile."""
    return node and (node.slot_resources, node.labels, node.is_unready, node.decisions)


class KarpenterObjects:
    """What the Karpenter feature reads from the cache. It reads no pods."""

    def __init__(self, cache: Cache, namespace: str, on_change: Callable[[], None]) -> None:
        def changed(*_: object) -> None:
            on_change()

        def node_changed(_name: str, old: Node | None, new: Node | None) -> None:
            if _what_matters_of(old) != _what_matters_of(new):
                on_change()

        self._nodes = cache.view(NODES, read_node, node_changed)
        self._csinodes = cache.view(CSI_NODES, read_csinode, changed)
        self._csidrivers = cache.view(CSI_DRIVERS, read_csidriver, changed)
        self.overlays = cache.optional_view(NODE_OVERLAYS, read_overlay, changed)
        self.node_pools = cache.optional_view(NODE_POOLS, read_node_pool, changed)
        self.windows_pools = cache.view(NODE_POOLS, read_windows_pool, changed)
        self.config_maps = cache.optional_view(
            in_namespace(namespace, "configmaps"), read_config_map, changed, labelSelector=names.OVERRIDES_LABEL
        )
        self.owners = cache.optional_view(MUTATING_WEBHOOKS, _read_as_owner, changed)
        self.reinvoked = cache.view(MUTATING_WEBHOOKS, _read_reinvoked, changed)

    def snapshot(self, taken_at: float) -> Snapshot:
        return Snapshot(
            nodes=self._nodes.copy(),
            csinodes=self._csinodes.copy(),
            csidrivers=self._csidrivers.copy(),
            overlays=self.overlays.copy() if self.overlays.watch.is_served else None,
            taken_at=taken_at,
        )


def why_stale(views: Iterable[View[Any]]) -> str | None:
    stale = (view.watch for view in views if view.watch.error or not view.watch.synced)
    return next((f"cannot watch {watch.resource}: {watch.error or 'not read yet'}" for watch in stale), None)


class _Failure:
    """A check that counts as failed once it has failed for `patience` seconds."""

    def __init__(self, message: str, patience: float) -> None:
        self._message = message
        self._patience = patience
        self._since = math.inf

    def update(self, is_failing: bool, published: str | None) -> str | None:
        """Returns the message if the check has failed, and None if it passes.

        While it has not failed for long enough, the `published` pause stands, so that a new leader does not lift it.
        """
        if not is_failing:
            self._since = math.inf
            return None
        now = time.monotonic()
        self._since = min(self._since, now)
        return self._message if now - self._since >= self._patience else published


class Probe:
    """Checks that the API server calls the webhook, and that Karpenter reads the overlays."""

    def __init__(self, api: Api, objects: KarpenterObjects) -> None:
        self._api = api
        self._objects = objects
        self._asked_at = -math.inf
        self._not_called = _Failure(_NOT_CALLED, WEBHOOK_IS_CALLED_WITHIN)
        self._no_answer = _Failure(_NO_ANSWER, KARPENTER_ANSWERS_WITHIN)

    def next_overlay(self, old: Overlay | None) -> Overlay:
        """The probe overlay as it should be now.

        An overlay stays Ready when Karpenter stops reading it. Only a change to its spec asks for a new verdict.
        """
        if old is None:
            return Overlay(PROBE_OVERLAY, {}, self._new_question())
        is_answered = old.is_ready or old.rejection is not None
        not_called = self._not_called.update(not self._is_webhook_called(), old.pause)
        no_answer = self._no_answer.update(not is_answered, old.pause)
        is_due = is_answered and time.monotonic() - self._asked_at >= ASK_KARPENTER_EVERY
        types = self._new_question() if is_due or old.types is None else old.types
        return replace(old, types=types, pause=no_answer or not_called or self._why_not_last())

    def _new_question(self) -> MachineTypes:
        self._asked_at = time.monotonic()
        return MachineTypes(frozenset([f"none-{uuid.uuid4().hex[:8]}"]))

    def _is_webhook_called(self) -> bool:
        """The webhook also takes this dry run, so its answer is the proof."""
        try:
            self._api.patch(f"{NODE_OVERLAYS}/{PROBE_OVERLAY}", {}, dry_run=True)
        except ApiError as error:
            if DRY_RUN_DENIAL in error.message:
                return True
            raise
        return False

    def _why_not_last(self) -> str | None:
        """A webhook that is reinvoked after ours could remove a request's limit, and the pod would be refused."""
        ours, last = max(self._objects.owners.copy(), default=""), max(self._objects.reinvoked.copy(), default="")
        if not ours or last < ours:
            return None
        return (
            f"the MutatingWebhookConfiguration {last} is reinvoked after ours, and could make a pod with the request "
            f"invalid. Give it a name that sorts before {ours}"
        )


class _Expectations:
    """What the tables and the rules say of each machine type. It is worked out once, since types are many."""

    def __init__(self, config_maps: Sequence[Json], pools: Sequence[NodePool], list_machines: ListMachines) -> None:
        self.config_maps = config_maps
        self.pools = pools
        readings = [reading for _, reading in read_keys(config_maps)]
        self.rule_sets = [reading for reading in readings if isinstance(reading, RuleSet)]
        self.has_broken_rules = len(self.rule_sets) < len(readings)
        self._machines = list_machines({"*", *named_types(self.rule_sets, pools)})
        self._amounts: dict[str, dict[str, int]] = {}

    def amounts(self, driver: str) -> Mapping[str, int]:
        if driver not in self._amounts:
            self._amounts[driver] = expected_amounts(driver, self._machines, self.rule_sets, self.pools)
        return self._amounts[driver]

    def knows(self, driver: str) -> bool:
        return min(self.amounts(driver).values()) < SLOT_RESOURCE_AMOUNT


class OverlayKeeper:
    def __init__(self, api: Api, objects: KarpenterObjects, list_machines: ListMachines) -> None:
        self._api = api
        self._objects = objects
        self._list_machines = list_machines
        self._steady = SteadyAmounts()
        self._probe = Probe(api, objects)
        self._expectations: _Expectations | None = None
        self._owners: list[Json] = []

    def reconcile(self) -> None:
        objects = self._objects
        if problem := why_stale([objects.overlays, objects.node_pools, objects.config_maps, objects.owners]):
            raise ApiError(0, problem)
        snapshot = objects.snapshot(time.time())
        if snapshot.overlays is None:
            return
        # The overlays belong to the webhook's configuration, so that Kubernetes deletes them when the feature is
        # switched off. This replica may outlast that, and must not write them again.
        owners = list(objects.owners.copy().values())
        if self._owners and not owners:
            raise ApiError(0, "not updated, since the configuration of the webhook for slot requests has been deleted")
        self._owners = owners
        expected = self._current_expectations()
        measured = self._steady.update(measured_amounts(snapshot), time.monotonic())

        for driver in sorted({*drivers_with_slots(snapshot), *filter(expected.knows, snapshot.csidrivers)}):
            own = {name: amount for (of_driver, name), amount in measured.items() if of_driver == driver}
            resource, amounts = slot_resource(driver), {**expected.amounts(driver), **own}
            if self._writes(resource, amounts, snapshot.overlays.values(), expected.has_broken_rules):
                # The cache may lack our own last writes, and a plan that rested on it could make a conflict.
                current = [read_overlay(item) for item in self._api.items(NODE_OVERLAYS)]
                self._write(self._writes(resource, amounts, current, expected.has_broken_rules), current)
        self._keep_probe(snapshot.overlays.get(PROBE_OVERLAY))

    def _keep_probe(self, old: Overlay | None) -> None:
        new = replace(self._probe.next_overlay(old), owner_uids=tuple(owner["uid"] for owner in self._owners))
        if new != old:
            self._api.save(NODE_OVERLAYS, self._manifest(new, old.version if old else None))

    def _current_expectations(self) -> _Expectations:
        config_maps = sorted(self._objects.config_maps.copy().values(), key=name_of)
        pools = sorted(self._objects.node_pools.copy().values(), key=lambda pool: pool.name)
        old = self._expectations
        if old and (old.config_maps, old.pools) == (config_maps, pools):
            return old
        self._expectations = new = _Expectations(config_maps, pools, self._list_machines)
        if old and old.rule_sets != new.rule_sets:
            self._steady.rules_changed(time.monotonic())
        return new

    def _writes(
        self, resource: str, amounts: Mapping[str, int], overlays: Collection[Overlay], may_only_fall: bool
    ) -> list[Overlay]:
        if why_left_alone(resource, overlays):
            return []
        ours = ours_of(resource, overlays)
        if may_only_fall:
            amounts = _lower_of(amounts, amounts_in(resource, ours))
        wanted = wanted_overlays(resource, amounts, overlays)
        owner_uids = tuple(owner["uid"] for owner in self._owners)
        return list(writes_toward((replace(overlay, owner_uids=owner_uids) for overlay in wanted), ours))

    def _write(self, writes: Iterable[Overlay], current: Iterable[Overlay]) -> None:
        versions = {overlay.name: overlay.version for overlay in current}
        for overlay in writes:
            if overlay.types is None or overlay.types.is_empty:
                self._api.delete(f"{NODE_OVERLAYS}/{overlay.name}")
                del versions[overlay.name]
                log.info("Deleted the NodeOverlay %s", overlay.name)
                continue
            manifest = self._manifest(overlay, versions.get(overlay.name))
            versions[overlay.name] = self._api.save(NODE_OVERLAYS, manifest)["metadata"]["resourceVersion"]
            types = plural(len(overlay.types.listed), "machine type")
            log.info(
                "Wrote the NodeOverlay %s, for %s%s",
                overlay.name,
                "all but " if overlay.types.is_all_but else "",
                types,
            )

    def _manifest(self, overlay: Overlay, version: str | None) -> Json:
        return {
            "apiVersion": "karpenter.sh/v1alpha1",
            "kind": "NodeOverlay",
            "metadata": {
                "name": overlay.name,
                "resourceVersion": version,
                "labels": {names.MANAGED_BY_LABEL: names.PRODUCT},
                "annotations": {PAUSE_ANNOTATION: overlay.pause} if overlay.pause else {},
                "ownerReferences": self._owners,
            },
            "spec": {
                "requirements": msgspec.to_builtins(overlay.requirements),
                "capacity": {resource: str(amount) for resource, amount in overlay.amounts.items()},
            },
        }


def _lower_of(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    def amount_in(amounts: Mapping[str, int], name: str) -> int:
        return amounts.get(name, amounts.get(ANY_OTHER_TYPE, SLOT_RESOURCE_AMOUNT))

    return {name: min(amount_in(first, name), amount_in(second, name)) for name in {*first, *second}}
