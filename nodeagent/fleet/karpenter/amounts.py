"""How many slots a new node of each machine type will have."""

import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from nodeagent.base import names
from nodeagent.base.names import SLOT_RESOURCE_AMOUNT
from nodeagent.base.records import Record
from nodeagent.findings import Device, Finding, MachineLimit, RuleSet
from nodeagent.fleet.model.karpenter import NodePool
from nodeagent.fleet.model.nodes import Node
from nodeagent.fleet.model.snapshot import Snapshot
from nodeagent.limits.decision import decide
from nodeagent.limits.inputs import Input
from nodeagent.rules.rule import LABEL_WORD, NodeIdentity, Rule, settings_of

ANY_OTHER_TYPE = ""
TypeOfDriver = tuple[str, str]  # A CSI driver, and a machine type.

RISE_MUST_LAST = 300
RISE_ON_RETURN_MUST_LAST = 40  # A new node is at its highest until it has its network interfaces.
OUTLIVES_ITS_NODES = 3600  # Not for ever: one odd node may have set it so low that no other is launched.
AGENTS_TAKE_A_RULE_WITHIN = 60


def measured_amounts(snapshot: Snapshot) -> dict[TypeOfDriver, int]:
    """The median limit of each machine type's live nodes. A node counts once it has its agent and its CSI driver."""
    limits = defaultdict(list)
    for name, csinode in snapshot.csinodes.items():
        node = snapshot.nodes.get(name)
        if node is None or node.is_unready or not node.expects_agent:
            continue
        machine_type = node.labels.get(names.INSTANCE_TYPE_LABEL, node.machine_type)
        for driver in csinode.counts.keys() & node.decisions.keys():
            if (limit := _lasting_limit(node, driver)) is not None:
                limits[driver, machine_type].append(limit)
    return {key: _bounded(statistics.median(own)) for key, own in limits.items() if _is_a_label(key[1])}


def _lasting_limit(node: Node, driver: str) -> int | None:
    """The node's limit, without a learned limit that is still a guess about this one node."""
    decision, learned_limit = node.decisions[driver], node.learned_limits.get(driver)
    return decision.limit if learned_limit and learned_limit.earns_a_rule else decision.limit_without_learning


def expected_amounts(
    driver: str, machines: Mapping[str, MachineLimit], rule_sets: Sequence[RuleSet], pools: Sequence[NodePool]
) -> dict[str, int]:
    """By machine type, the middle of its table's range with the rules applied. ANY_OTHER_TYPE is always there."""
    in_table = {
        name: machine for name, machine in machines.items() if driver in (machine.driver, *machine.other_drivers)
    }
    label_sets = [{names.OS_LABEL: "linux", **labels} for labels in [pool.labels for pool in pools] or [{}]]
    amounts = {}
    for name in (ANY_OTHER_TYPE, *filter(_is_a_label, {*in_table, *named_types(rule_sets, pools)})):
        nodes = [NodeIdentity("", labels | {names.INSTANCE_TYPE_LABEL: name}, name) for labels in label_sets]
        rules = _rules_for(driver, nodes, rule_sets)
        findings = _table_findings(driver, in_table[name]) if name in in_table else [Finding(driver)]
        limits = [decide({"table": Input((finding,)), **rules})[0].limit for finding in findings]
        known = [limit for limit in limits if limit is not None]
        amounts[name] = _bounded(statistics.mean(known)) if known else SLOT_RESOURCE_AMOUNT
    return amounts


def named_types(rule_sets: Iterable[RuleSet], pools: Iterable[NodePool]) -> set[str]:
    """The machine types that rules and NodePools name. Some may be globs."""
    in_rules = {name for rule_set in rule_sets for rule in rule_set.rules for name in rule.instance_types or ()}
    return in_rules.union(*(pool.machine_types for pool in pools))


def _rules_for(driver: str, nodes: Sequence[NodeIdentity], rule_sets: Iterable[RuleSet]) -> dict[str, Input]:
    """What the rules will set on all those new nodes. An amount is by type, so a rule must match in every pool."""
    inputs = {}
    for rule_set in rule_sets:
        own = ((position, rule) for position, rule in enumerate(rule_set.rules, start=1) if rule.driver == driver)
        matching = ((position, rule) for position, rule in own if all(_will_match(rule, node) for node in nodes))
        inputs[rule_set.part] = Input(settings=settings_of(rule_set.config_map, rule_set.key, matching))
    return inputs


def _will_match(rule: Rule, node: NodeIdentity) -> bool:
    """A label that the node is not known to get may come all the same. A rollout goes by its name, which is to come."""
    requirements = rule.node_selector.match_expressions if rule.node_selector else ()
    return (
        rule.rollout >= 0.5
        and rule.selects(node)
        and all(requirement.key in node.labels for requirement in requirements)
    )


def _table_findings(driver: str, machine: MachineLimit) -> list[Finding]:
    """What an agent would find on such a machine with one network interface, and with all of them."""
    root, interface = Device("disk", "root"), Device("interface", "any")
    if machine.least is None:
        return [Finding(driver, machine.limit + 1, devices=(root,))]
    most = machine.limit - machine.least + 1
    return [
        Finding(driver, machine.limit + 1, devices=(root, *[interface] * count), max_interfaces=most)
        for count in (1, most)
    ]


def _bounded(amount: float) -> int:
    """At 0, Karpenter would launch no node for any pod. No known type gets more than an unknown type."""
    return max(1, min(int(amount), SLOT_RESOURCE_AMOUNT))


def _is_a_label(machine_type: str) -> bool:
    """Karpenter rejects a whole overlay for one value that no label can have."""
    return bool(re.fullmatch(LABEL_WORD, machine_type))


class _Held(Record):
    amount: int
    may_rise_at: float
    measured_at: float  # When the type last had a live node.


class SteadyAmounts:
    """A machine type's first live node and a fall count at once, and a rise only when it has lasted."""

    def __init__(self) -> None:
        self._held: dict[TypeOfDriver, _Held] = {}
        self._live: Collection[TypeOfDriver] = ()
        self._follows_until = 0.0

    def rules_changed(self, now: float) -> None:
        """An edit is no flap, so all that it causes counts at once."""
        self._follows_until = now + AGENTS_TAKE_A_RULE_WITHIN

    def update(self, measured: Mapping[TypeOfDriver, int], now: float) -> dict[TypeOfDriver, int]:
        earlier = {} if now < self._follows_until else self._held
        self._held = {key: held for key, held in earlier.items() if now - held.measured_at < OUTLIVES_ITS_NODES}
        for key, amount in measured.items():
            held = self._held.get(key)
            if held and key not in self._live:
                held = replace(held, may_rise_at=now + RISE_ON_RETURN_MUST_LAST)
            if held and amount > held.amount and now < held.may_rise_at:
                self._held[key] = replace(held, measured_at=now)
            else:
                self._held[key] = _Held(amount, now + RISE_MUST_LAST, now)
        self._live = set(measured)
        return {key: held.amount for key, held in self._held.items()}
