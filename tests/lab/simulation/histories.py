"""Seeded histories of several families. Each returns what it measured, and the promises that it saw broken."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field, replace

from nodeagent.base.names import AZURE
from nodeagent.fleet.model.pods import REPLICA_SET, STATEFUL_SET
from nodeagent.limits.learning import DAY, HOUR, MINUTE
from tests.lab.provider import FULL, THROTTLED
from tests.lab.simulation.kubernetes import POSTGRES, Workload
from tests.lab.simulation.product import IMMUTABLE, MUTABLE, SWAP
from tests.lab.simulation.timeline import START
from tests.lab.simulation.world import EC2_DETACH_LAG, Setting, World

EVENTFUL = 30 * MINUTE  # All that happens in a mixed history begins within this time.
# The causes of a miss, which docs/concepts/performance.md calls a harm.
UNEXPLAINED = "unexplained"
# The scheduler sends a replacement from one full node to the next. `agent.allowSwap` ends that.
UNENFORCED = "the count cannot change"
# As by pods with no owner whose batch does not fit. The learned limit keeps out a pod that would attach past them.
PROMISED = "the free slots are claimed by bound pods that cannot be moved"
# The pod met a learned limit. With no limit it would have been bound, and might have hung.
PREEMPTED = "a new pod of higher priority preempted, before Kubernetes 1.32"
NEVER_MOVED = "it is attached at last, and waits out the attach/detach controller's back-off"
UNRESCUED = "with no rescue, a refused pod stayed, or had no owner and was failed"
MOST_REFUSED_IN_A_DAY, MOST_ABOVE_AFTER_IDLING = 10, 4


@dataclass
class Result:
    setting: Setting
    misses: list = field(default_factory=list)  # Each is its cause, and what happened.
    figures: dict = field(default_factory=dict)


def random_setting(dice, nodes, count_changes):
    batches, count_changes = dice.random() < 0.2, dice.choice(count_changes)
    return Setting(
        capacities={f"n{number}": dice.choice([4, 6, 8, 12, 25]) for number in range(nodes)},
        driver=AZURE if batches else "disks.example",
        count_changes=count_changes,
        is_before_1_32=count_changes != MUTABLE and dice.random() < 0.5,
        batches=batches,
        longest_call=dice.choice([0, 2, 8, 20]),
        latency=dice.choice([0.005, 0.02, 0.1]),
    )


def random_workload(dice, name, nodes):
    kind = dice.choice([STATEFUL_SET, STATEFUL_SET, STATEFUL_SET, REPLICA_SET, REPLICA_SET, POSTGRES, None])
    is_ephemeral = kind == REPLICA_SET and dice.random() < 0.5
    return Workload(
        name,
        kind,
        replicas=1 if kind == REPLICA_SET and not is_ephemeral else dice.choice([1, 1, 2, 4]),
        volumes=dice.choice([1, 1, 1, 2, 3]),
        is_ephemeral=is_ephemeral,
        is_ordered=kind == STATEFUL_SET and dice.random() < 0.5,
        priority=dice.choice([0, 0, 0, 0, 100]),
        prefers=dice.choice([None, *nodes]),
        only_on=dice.choice(nodes) if dice.random() < 0.1 else None,
    )


def mixed(seed, adjusted=lambda setting: setting):
    """Bursts, departures, bad minutes, foreign disks and restarts. It is run with the product on, and again off.

    A history is harmless, and has no miss, if no running pod is evicted or preempted, and every pod that runs with the
    product off also runs with it on. After refusals that pass, the pod must run within three times their length and
    five minutes. A pod is excused unless some node has had slots for it throughout the last five minutes.
    """
    setting = random_setting(dice := random.Random(seed), dice.randint(1, 5), [MUTABLE] * 3 + [SWAP, SWAP, IMMUTABLE])
    setting = adjusted(setting)
    on, off = World(setting, seed), World(setting, seed, is_on=False)
    _play_mixed(random.Random(seed), off, setting)
    refusals = _play_mixed(random.Random(seed), on, setting)
    result = Result(setting)
    for deadline, arrived_by in _deadlines(refusals):
        off.run_until(deadline)
        left_behind = off.running()
        # A slot that comes free at the last moment is no fault: an attacher alone may take five minutes to use it.
        for moment in (deadline - seconds for seconds in range(5 * MINUTE, -1, -30)):
            on.run_until(max(moment, on.timeline.now - START))
            left_behind = {pod for pod in left_behind - on.running() if _could_run(on, *pod, arrived_by)}
        for name, ordinal in sorted(left_behind):
            result.misses.append((_cause(on, setting, name, ordinal), f"{name}-{ordinal} waits at {deadline:.0f} s"))
    preempting = {pod for pod, victim in on.kubernetes.preemptions if victim.is_running}
    if on.controller and on.controller.running_pods_evicted:
        result.misses.append((UNEXPLAINED, "a running pod was evicted"))
    for pod in sorted(preempting, key=lambda pod: pod.uid):
        result.misses.append((UNEXPLAINED if pod.replaces_an_evicted_pod else PREEMPTED, f"{pod.name} preempted"))
    result.figures = {
        "pods that run with it": len(on.running()),
        "pods that run without it": len(off.running()),
        "evictions": len(on.controller.evicted) if on.controller else 0,
    }
    return result


def _play_mixed(dice, world, setting):
    """Returns when each passing refusal begins and ends."""
    nodes, names, refusals = sorted(setting.capacities), map("w{}".format, itertools.count()), []
    for burst in [0, *(dice.uniform(0, EVENTFUL) for _ in range(dice.randint(1, 4)))]:
        for _ in range(dice.randint(1, 2 * len(nodes))):
            workload, arrives = random_workload(dice, next(names), nodes), burst + dice.choice([0, dice.uniform(0, 30)])
            world.add(arrives, workload)
            if dice.random() < 0.25:
                world.remove(dice.uniform(arrives + 1, EVENTFUL + 31), workload)
            if dice.random() < 0.03 and not setting.batches:
                world.provider.errors[workload.volumes_of(0, "")[0]] = FULL
        if burst and dice.random() < 0.5:
            start = max(0, burst - dice.uniform(0, 10))
            refusals.append((start, burst + dice.choice([5, 20, 60, 100, 300, 1200]) * dice.uniform(0.8, 1.2)))
            error = THROTTLED if setting.batches or dice.random() < 0.2 else FULL
            world.bad_spell(*refusals[-1], dice.choice([None, frozenset([dice.choice(nodes)])]), error)
    for _ in range(dice.choice([0, 0, 1, 2])):
        start = dice.uniform(0, EVENTFUL)
        end = start + dice.uniform(30, 900)
        world.foreign_disks(start, end, dice.choice(nodes), dice.randint(1, 3), are_seen=dice.random() < 0.6)
        refusals.append((start, end + EC2_DETACH_LAG))
    for _ in range(dice.randint(0, 4)):
        world.restart(dice.uniform(0, EVENTFUL), dice.choice([None, *nodes]), dice.uniform(1, 20))
    return refusals


def _deadlines(refusals):
    """When to compare, and for the pods that had arrived by when. Refusals whose allowances overlap share the last."""
    allowed = [(start, end, end + 3 * (end - start) + 5 * MINUTE) for start, end in refusals]
    own = [
        (deadline, end)
        for _, end, deadline in allowed
        if not any(start < deadline < other for start, _, other in allowed)
    ]
    return [*sorted(own), (max([EVENTFUL, *(deadline for deadline, _ in own)]) + 30 * MINUTE, DAY)]


def _could_run(world, name, ordinal, arrived_by):
    """Whether a node truly has slots for a pod that waits. A bound pod that nothing would replace has only its own."""
    kubernetes, provider = world.kubernetes, world.provider
    workload = next((each for each in kubernetes.workloads if each.name == name), None)
    if workload is None or workload.added_at > START + arrived_by:
        return False
    pod = _waiting_pod(world, name, ordinal)
    if pod is None:
        return True
    has_room = (provider.free(node) >= len(set(pod.volumes) - provider.taken(node)) for node in _nodes_for(world, pod))
    return provider.errors.keys().isdisjoint(pod.volumes) and any(has_room)


def _waiting_pod(world, name, ordinal):
    """One that is not made yet waits for another of its workload. None where it is lost."""
    own = [pod for pod in world.kubernetes.pods if pod.workload.name == name and not pod.is_running]
    return next((pod for pod in own if pod.ordinal == ordinal), own[0] if own else None)


def _cause(world, setting, name, ordinal):
    pod, nodes = _waiting_pod(world, name, ordinal), world.kubernetes.nodes
    if any(victim.workload.name == name for _, victim in world.kubernetes.preemptions):
        return PREEMPTED
    if not setting.has_rescue and (pod is None or pod.was_refused):
        return UNRESCUED
    if pod is None:
        return UNEXPLAINED

    def unclaimed(node):
        claimed = (nodes[node].wanted | world.provider.taken(node)) - set(pod.volumes)
        return setting.capacities[node] - world.provider.foreign[node] - len(claimed)

    roomy = [node for node in _nodes_for(world, pod) if unclaimed(node) >= len(pod.volumes)]
    if not roomy:
        return PROMISED
    if pod.node in roomy and not pod.replaces_an_evicted_pod and world.provider.held[pod.node].issuperset(pod.volumes):
        return NEVER_MOVED
    return UNENFORCED if setting.count_changes == IMMUTABLE else UNEXPLAINED


def _nodes_for(world, pod):
    only_on = pod.workload.only_on or (pod.node if pod.workload.kind is None else None)
    return [only_on] if only_on else list(world.kubernetes.nodes)


def as_installed(setting):
    """With the chart's default values: no rescue, and where the count is mutable a kubelet that fails refused pods."""
    return replace(setting, has_rescue=False, fails_refused_pods=setting.count_changes == MUTABLE)


def default_install(seed):
    """Pods keep coming for the nodes that they prefer, of which some are full. Later a node with room may join."""
    dice = random.Random(seed)
    setting = as_installed(replace(random_setting(dice, dice.randint(2, 5), [MUTABLE]), answer=256))
    setting = replace(setting, driver="disks.example", batches=False)  # No kubelet fails a pod for a batch's error.
    world, nodes, result = World(setting, seed), sorted(setting.capacities), Result(setting)
    *full_nodes, last = nodes
    for node in full_nodes:
        world.add(0, Workload(f"old-{node}", replicas=setting.capacities[node] - dice.choice([0, 0, 1]), only_on=node))
    if dice.random() < 0.5:
        world.kubernetes.nodes[last].taints.add("not there yet")
        world.at(dice.uniform(0, EVENTFUL), _join, world, last)
    for number in range(dice.choice([1, 1, 2, 5])):
        workload = random_workload(dice, f"w{number}", full_nodes)
        workload = replace(workload, prefers=dice.choice(full_nodes), only_on=None, priority=0)
        world.add(dice.choice([100, dice.uniform(100, EVENTFUL)]), workload)
    for _ in range(dice.randint(0, 3)):
        world.restart(dice.uniform(0, EVENTFUL), dice.choice(nodes), dice.uniform(1, 20))

    returns = _count_returns(world)
    world.run_until(EVENTFUL + 2 * HOUR)
    result.figures["returns of a pod to a full node while another had room"] = max(returns.values(), default=0)
    for (name, ordinal, node), count in returns.items():
        if count > 1:
            result.misses.append((UNEXPLAINED, f"{name}-{ordinal} returned to {node} {count} times"))
    return result


def _join(world, name):
    world.kubernetes.nodes[name].taints.clear()
    world.kubernetes.node_changed(world.kubernetes.nodes[name])


def _count_returns(world):
    """Returns a live count of how often each pod was bound to a full node that had refused it, while one had room."""
    kubernetes, returns = world.kubernetes, Counter()

    def has_room(node, pod):
        return not node.taints and len(node.wanted | set(pod.volumes)) <= world.provider.capacity[node.name]

    def note(pod, node):
        refused = {(each.workload, each.ordinal, each.node) for each in kubernetes.refused_pods}
        is_return = (pod.workload, pod.ordinal, node.name) in refused and not has_room(node, pod)
        if is_return and any(has_room(other, pod) for other in kubernetes.nodes.values()):
            returns[pod.workload.name, pod.ordinal, node.name] += 1

    kubernetes.on_bind = note
    return returns


def mixed_without_rescue(seed):
    return mixed(seed, as_installed)


def steady_without_rescue(seed):
    return steady(seed, as_installed)


def steady(seed, adjusted=lambda setting: setting):
    """For a day, pods wait for nodes that are truly full, and now and then one leaves."""
    dice = random.Random(seed)
    world, result = _full_world(dice, seed, adjusted)
    names, most_volumes = map("s{}".format, itertools.count()), dice.choice([1, 1, 3])

    def keep_demand_up():
        waiting = sum(pod.node is None for pod in world.kubernetes.pods)
        for _ in range(6 - waiting):
            world.kubernetes.add(Workload(next(names), volumes=dice.randint(1, most_volumes)))
        running = [pod.workload for pod in world.kubernetes.pods if pod.is_running and not pod.is_terminating]
        if running and dice.random() < 0.05:
            world.kubernetes.remove(dice.choice(running))
        world.timeline.after(MINUTE, keep_demand_up)

    world.at(MINUTE, keep_demand_up)
    world.run_until(DAY)
    refused = [
        pod.node for pod in world.kubernetes.refused_pods if pod.bound_at > world.agents[pod.node].first_enforced_at
    ]
    most = result.figures["refused pods on a node in a day"] = max(map(refused.count, world.agents))
    if most > MOST_REFUSED_IN_A_DAY:
        result.misses.append((UNEXPLAINED, f"{most} pods were refused on one node"))
    return result


def idle(seed):
    """A limit is learned, the pods that wait go away, and six hours later comes a burst."""
    dice = random.Random(seed)
    world, result = _full_world(dice, seed)
    world.run_until(quiet_from := dice.uniform(1, 30) * MINUTE)
    for pod in [pod for pod in world.kubernetes.pods if not pod.is_running or dice.random() < 0.3]:
        world.kubernetes.remove(pod.workload)
    for number in range(30):
        world.add(quiet_from + 6 * HOUR, Workload(f"b{number}", volumes=dice.randint(1, 3)))
    most = 0
    for second in range(2 * MINUTE):
        world.run_until(quiet_from + 6 * HOUR + second)
        nodes = world.kubernetes.nodes.values()
        most = max(most, *(len(node.wanted) - result.setting.capacities[node.name] for node in nodes))
    result.figures["volumes above the limit after six idle hours"] = most
    if most > MOST_ABOVE_AFTER_IDLING:
        result.misses.append((UNEXPLAINED, f"{most} volumes above the limit"))
    return result


def _full_world(dice, seed, adjusted=lambda setting: setting):
    """Its first burst overfills every node."""
    setting = adjusted(random_setting(dice, dice.randint(1, 3), [MUTABLE, MUTABLE, SWAP]))
    world = World(setting, seed)
    for node, capacity in setting.capacities.items():
        for number in range(capacity + dice.randint(1, 6)):
            world.add(dice.uniform(0, 10), Workload(f"{node}-{number}", prefers=node))
    return world, Result(setting)


SEEDS = {
    mixed: range(500),
    mixed_without_rescue: range(100),
    default_install: range(300),
    steady: range(60),
    steady_without_rescue: range(60),
    idle: range(60),
}
