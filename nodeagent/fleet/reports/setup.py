"""What a cluster needs so that the product can enforce its limits there: the chart's values and rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import yaml

from nodeagent.base import names
from nodeagent.base.gaps import Gap
from nodeagent.base.objects import Json, name_of
from nodeagent.base.records import Record
from nodeagent.base.text import plural, some_of
from nodeagent.findings import Failure
from nodeagent.fleet.model.attaches import load_of
from nodeagent.fleet.model.nodes import OPENSHIFT_LABEL, is_hosted_by_aks, is_of_gke_autopilot
from nodeagent.fleet.model.usage import Fleet, NodeUsage
from nodeagent.fleet.problems.counts import has_known_limit
from nodeagent.fleet.problems.kinds import Kind
from nodeagent.fleet.problems.problem import OfferedRule, Problem
from nodeagent.fleet.problems.rules import RuledLimits, is_of_the_chart
from nodeagent.limits.inputs import read_keys

# The rules of other problems raise a limit, or give up slots, which is for an admin to choose.
TAKEN_UNASKED = (Kind.LIMIT_DEPENDS_ON_DISK_TYPE,)
CHART_KEY = "rules.yaml"

OLDEST_RELEASE = (1, 28)  # The chart's kubeVersion.
MUTABLE_BY_DEFAULT_FROM = (1, 35)
# Each shows that the scheduler lets a node have more volumes than it holds.
_OF_A_WRONG_COUNT = (Kind.COUNT_TOO_HIGH, Kind.POD_STUCK, Kind.PODS_FAILED_AT_LIMIT)

_ON_OPENSHIFT = (
    "OpenShift admits the pods only under a security context constraint, so first run "
    f"`oc adm policy add-scc-to-user privileged -n {names.PRODUCT} -z {names.PRODUCT}-agent` and "
    f"`oc adm policy add-scc-to-user nonroot-v2 -n {names.PRODUCT} -z {names.PRODUCT}-controller "
    f"-z {names.PRODUCT}-prune`. "
    "SELinux keeps the agent from the CSI drivers' sockets, so set agent.csiSockets to false."
)
_ON_AKS_AUTOMATIC = (
    "AKS Automatic refuses the agent's host mounts by default, so first exclude the namespace of volume-limits from "
    "Deployment Safeguards. AKS also refuses a pod that tolerates every taint, so list the taints in agent.tolerations."
)


class Offer(Record):
    kind: Kind
    rule: OfferedRule


class ChartRules(Record):
    active: Sequence[Json] = ()
    optional: Sequence[Offer] = ()  # They are printed as comments.
    notes: Sequence[str] = ()


def chart_rules(fleet: Fleet, problems: Sequence[Problem], rules_namespace: str | None) -> ChartRules:
    """The rules to install, and those to leave to the admin.

    Helm replaces a list whole, so the chart's present rules are repeated. They come last, where they win.
    """
    distinct = {Offer(problem.kind, problem.rule) for problem in problems if problem.rule}
    offers = sorted(distinct, key=lambda offer: (offer.kind, str(offer.rule)))
    present = _present_rules(fleet, rules_namespace)
    if present is None:
        note = (
            "The chart's present rules could not be read, so overrides.rules is left out, and Helm keeps the rules. "
            "Check that -n names the namespace of volume-limits, and that `status` finds no fault in its rules."
        )
        return ChartRules(optional=offers, notes=[note])

    taken = [offer for offer in offers if offer.kind in TAKEN_UNASKED and not offer.rule.warning]
    ruled = RuledLimits(fleet)
    keeping = list(_rules_that_keep_use(fleet, ruled))
    notes = []
    if keeping:
        nodes = some_of([name for rule in keeping for name in rule["nodes"]])
        notes.append(
            f"More volumes are attached on {nodes} than the agent would allow, so a rule keeps that limit. "
            "Remove the rule when its nodes are gone."
        )
    if present:
        notes.append(f"overrides.rules ends with the {plural(len(present), 'rule')} that the chart has now.")
    if present and (too_low := sorted(_nodes_ruled_below_use(fleet, ruled))):
        notes.append(
            f"Warning: a present rule gives fewer slots than are in use on {some_of(too_low)}. "
            "Narrow the rule to the pools that need it."
        )
    new = [*(offer.rule.as_json() for offer in taken), *keeping]
    active = [*(rule for rule in new if rule not in present), *present]
    return ChartRules(active, [offer for offer in offers if offer not in taken], notes)


def _present_rules(fleet: Fleet, rules_namespace: str | None) -> list[Json] | None:
    """The rules in the chart's own ConfigMap. None where it may have rules that could not be read."""
    config_maps = fleet.snapshot.config_maps
    if fleet.is_installed:
        namespaces = {pod.namespace for pod in (fleet.snapshot.pods or {}).values() if pod.startup_taint}
        decisions = (decision for node in fleet.snapshot.nodes.values() for decision in node.decisions.values())
        in_force = {setting.config_map for decision in decisions for setting in decision.rules}
        if rules_namespace is None or namespaces - {rules_namespace} or in_force - set(map(name_of, config_maps)):
            return None
    own = list(filter(is_of_the_chart, config_maps))
    if any(isinstance(reading, Failure) for _, reading in read_keys(own)):
        return None
    texts = (config_map.get("data", {}).get(CHART_KEY, "") for config_map in own)
    documents = (document for text in texts for document in yaml.safe_load_all(text) if document)
    return [rule for document in documents for rule in document.get("rules") or ()]


def _nodes_ruled_below_use(fleet: Fleet, ruled: RuledLimits) -> Iterator[str]:
    for name, usage in fleet.nodes.items():
        limits = {driver: ruled.of(usage.node, driver) for driver in usage.csinode.counts}
        if any(limit is not None and usage.used(driver) > limit for driver, limit in limits.items()):
            yield name


def _rules_that_keep_use(fleet: Fleet, ruled: RuledLimits) -> Iterator[Json]:
    """A rule for the nodes that hold more volumes than the agent's own figure, as a full Xen instance does."""
    nodes = defaultdict(list)
    for name, usage in sorted(fleet.nodes.items()):
        for driver in usage.csinode.counts if usage.node.expects_agent else ():
            figure = _agents_figure(usage, driver)
            if figure is None or usage.used(driver) <= figure or ruled.of(usage.node, driver) is not None:
                continue
            if (attached := load_of(fleet, usage, driver).attached) > figure:
                nodes[driver, attached].append(name)
    for (driver, attached), selected in sorted(nodes.items()):
        yield {"driver": driver, "nodes": selected, "limit": attached}


def _agents_figure(usage: NodeUsage, driver: str) -> int | None:
    """What the agent makes of the machine, where that is below the count and comes from no rule and no refusal."""
    if decision := usage.node.decisions.get(driver):
        figure = decision.limit if not decision.rules and decision.learned is None else None
    else:
        machine = usage.machine_for(driver)
        figure = machine.limit if machine else None
    count = usage.csinode.counts[driver]
    return figure if figure is not None and (count is None or figure < count) else None


class ControlPlane(Record):
    version: tuple[int, int]
    emulated_version: tuple[int, int]  # The defaults of feature gates follow this one.
    serves_holder_policy: bool
    build: str = ""  # The whole version, which names some distributions.
    autoscaler_status: str | None = None  # Cluster Autoscaler's ConfigMap, which shows one that the provider runs.
    gaps: Sequence[Gap] = ()


class Setup(Record):
    is_count_mutable: bool
    advice: str
    # For the chart. It has only what to set: a `false` would switch off what the chart or an admin has switched on.
    values: Json = {}
    rules: ChartRules = ChartRules()
    offers_chart: bool = True

    def document(self) -> Json:
        """`values` has every key that a release has promised, whether it is to be set or not."""
        values = {
            "agent": {"allowSwap": False, "waitForDrivers": []} | self.values.get("agent", {}),
            "controller": self.values.get("controller", {"enabled": False}),
            "overrides": self.values.get("overrides", {"rules": []}),
        }
        return {
            "countMutable": self.is_count_mutable,
            "advice": self.advice,
            "values": values,
            "valuesFile": self.values if self.offers_chart else None,
        }


def why_not_to_install(fleet: Fleet, plane: ControlPlane) -> str | None:
    """Why the cluster cannot take the chart, or has no use for it. None where agents run, or can."""
    nodes = fleet.snapshot.nodes.values()
    if fleet.is_installed:
        return None
    if plane.version < OLDEST_RELEASE:
        return f"The chart needs Kubernetes {_dotted(OLDEST_RELEASE)} or later."
    if not nodes:
        return None
    if all(is_of_gke_autopilot(node.name) for node in nodes):
        return "GKE Autopilot refuses the agent's host mounts, so the chart cannot run here."
    if _is_aks_automatic(fleet):
        if not plane.serves_holder_policy and (_has_update_period(fleet) or not _is_count_mutable(fleet, plane)):
            return "AKS Automatic allows no mutating admission before 1.36, so no pinned count could be protected."
    elif not any(node.expects_agent for node in nodes):
        return "No node can run the agent, which needs Linux and a DaemonSet."
    if not _has_limited_driver(fleet):
        return "No CSI driver here is known to limit the volumes of a node, so there is nothing to install."
    return None


def setup_for(
    fleet: Fleet,
    plane: ControlPlane,
    problems: Sequence[Problem],
    startup_taint: str,
    rules_namespace: str | None = None,
) -> Setup:
    is_mutable = _is_count_mutable(fleet, plane)
    if reason := why_not_to_install(fleet, plane):
        return Setup(is_mutable, f"{_release_of(plane)}. {reason}", offers_chart=False)

    has_agents = fleet.is_installed
    rules = chart_rules(fleet, problems, rules_namespace)
    needs_swap = not is_mutable and _has_count_to_correct(fleet, problems, rules)
    needs_webhook = not plane.serves_holder_policy and (needs_swap or _has_update_period(fleet))
    # Nodes start with the key that the present agents lift, and would keep it for good under another.
    startup_taint = min(fleet.startup_taints, default=startup_taint)
    agent: Json = {"allowSwap": True} if needs_swap else {}
    if kubelet_dir := _kubelet_dir(fleet, plane):
        agent["kubeletDir"] = kubelet_dir
    if startup_taint != names.STARTUP_TAINT:
        agent["startupTaint"] = startup_taint

    # Where agents run, the admin has dealt with the platform, and may have done so in another way.
    of_platform, platform_values = ("", {}) if has_agents else _platform_needs(fleet, startup_taint)
    agent |= platform_values
    if not has_agents and (drivers := _drivers_on_every_node(fleet)):
        agent["waitForDrivers"] = drivers
    sections = {
        "agent": agent,
        "controller": {"enabled": True} if needs_webhook else {},
        "overrides": {"rules": list(rules.active)} if rules.active else {},
    }

    sentences = [_enforcement_advice(plane, is_mutable, needs_swap, needs_webhook)]
    if of_platform:
        sentences.append(of_platform)
    elif has_agents:
        sentences.append("The chart is installed, so keep its other values with `helm upgrade --reuse-values`.")
    elif is_mutable and not needs_webhook and not rules.active and not kubelet_dir:
        sentences.append("The chart's defaults are enough.")
    return Setup(is_mutable, " ".join(sentences), {key: given for key, given in sections.items() if given}, rules)


def _release_of(plane: ControlPlane) -> str:
    runs = "runs" if plane.build else "is taken to run"  # Saved objects may not tell.
    cluster = f"This cluster {runs} Kubernetes {_dotted(plane.version)}"
    if plane.emulated_version != plane.version:
        cluster += f" and emulates {_dotted(plane.emulated_version)}"
    return cluster


def _dotted(release: tuple[int, int]) -> str:
    return f"{release[0]}.{release[1]}"


def _enforcement_advice(plane: ControlPlane, is_mutable: bool, needs_swap: bool, needs_webhook: bool) -> str:
    cluster = _release_of(plane)
    controller = "`helm install` adds the controller by itself. With `helm template`, set controller.enabled."
    if is_mutable and needs_webhook:
        return f"{cluster}. Only the controller keeps its kubelets from overwriting a CSINode count. {controller}"
    if is_mutable:
        return f"{cluster}, and lets a CSINode count change in place."
    cluster += ", where a CSINode count cannot change in place by default."
    if not needs_swap:
        return f"{cluster} The audit found no count for the agent to correct, so the agent would only report."
    advice = (
        f"{cluster} Set agent.allowSwap, so that the agent replaces the CSI driver's entry instead. "
        "Read the risk in docs/get-started/install.md first."
    )
    return f"{advice} The controller must protect the new count. {controller}" if needs_webhook else advice


def _has_update_period(fleet: Fleet) -> bool:
    return any(spec.has_update_period for spec in fleet.snapshot.csidrivers.values())


def _is_count_mutable(fleet: Fleet, plane: ControlPlane) -> bool:
    # An API server with an immutable count drops the update period.
    return plane.emulated_version >= MUTABLE_BY_DEFAULT_FROM or _has_update_period(fleet)


def _has_limited_driver(fleet: Fleet) -> bool:
    """Whether some CSI driver gives a count, has a known limit even if no node runs it, or has refused a volume."""
    nodes = fleet.nodes.values()
    if any(count is not None for usage in nodes for count in usage.csinode.counts.values()):
        return True
    drivers = set(fleet.snapshot.csidrivers).union(*(usage.csinode.counts for usage in nodes))
    if any(has_known_limit(fleet, driver) for driver in drivers):
        return True
    return any(fleet.refusal_of(usage, attachment) for usage in nodes for attachment in usage.attachments.values())


def _has_count_to_correct(fleet: Fleet, problems: Sequence[Problem], rules: ChartRules) -> bool:
    """Whether an agent would have to change a count, or has changed one."""
    held_back = {offer.rule for offer in rules.optional}
    for problem in problems:
        is_taken = problem.kind in TAKEN_UNASKED and problem.rule is not None and problem.rule not in held_back
        usage = fleet.nodes.get(problem.node or "")
        is_wrong = is_taken or problem.kind in _OF_A_WRONG_COUNT
        if is_wrong and usage and problem.driver and _takes_a_swap(fleet, usage, problem.driver):
            return True
    ruled = RuledLimits(fleet)
    for usage in fleet.nodes.values():
        if usage.csinode.pinned_drivers:
            return True
        for driver, count in usage.csinode.counts.items():
            decision = usage.node.decisions.get(driver)
            limit = decision.limit if decision else ruled.of(usage.node, driver)
            if limit not in (None, count) and _takes_a_swap(fleet, usage, driver):
                return True
    return False


def _takes_a_swap(fleet: Fleet, usage: NodeUsage, driver: str) -> bool:
    """Whether only a swap changes this node's limit. Up to 1.31, a Node's key serves where there is no count."""
    is_served_by_key = fleet.snapshot.scheduler_reads_keys and usage.csinode.counts.get(driver) is None
    return usage.node.expects_agent and not is_served_by_key


def _is_aks_automatic(fleet: Fleet) -> bool:
    return any(is_hosted_by_aks(node.labels, node.taints) for node in fleet.snapshot.nodes.values())


def _platform_needs(fleet: Fleet, startup_taint: str) -> tuple[str, Json]:
    """What to do before installing on this platform, and the agent's values for it."""
    if any(OPENSHIFT_LABEL in node.labels for node in fleet.snapshot.nodes.values()):
        return _ON_OPENSHIFT, {"csiSockets": False}
    if _is_aks_automatic(fleet):
        nodes = (node for node in fleet.snapshot.nodes.values() if not node.has_taint("CriticalAddonsOnly"))
        keys = {taint.key for node in nodes if node.expects_agent for taint in node.taints}
        keys |= {startup_taint, names.SWAP_TAINT, names.RESCUE_TAINT}
        return _ON_AKS_AUTOMATIC, {"tolerations": [{"key": key, "operator": "Exists"} for key in sorted(keys)]}
    return "", {}


def _drivers_on_every_node(fleet: Fleet) -> list[str]:
    """The CSI drivers that need an attach and are registered on every node that expects an agent.

    A new node that is yet to register any is left out, since it would hide them all.
    """
    nodes = (usage for usage in fleet.nodes.values() if usage.node.expects_agent)
    registered = [set(usage.csinode.counts) for usage in nodes if usage.csinode.counts]
    return sorted(filter(fleet.needs_attach, set.intersection(*registered))) if registered else []


def _kubelet_dir(fleet: Fleet, plane: ControlPlane) -> str | None:
    if any("microk8s.io/cluster" in node.labels for node in fleet.snapshot.nodes.values()):
        return "/var/snap/microk8s/common/var/lib/kubelet"
    return "/var/lib/k0s/kubelet" if "+k0s" in plane.build else None
