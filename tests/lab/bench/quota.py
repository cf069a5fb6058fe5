"""What the slot quota adds to the creation of a pod."""

import time

from tests.lab.bench import create_all, median_and_p95, report, timed
from tests.lab.quota import SLOTS, Team, running_controller
from tests.lab.webhook import add_webhook
from tests.lab.workloads import pod_object

SAMPLES = 60


def _medians(lab):
    guarded, baseline = Team(lab), Team(lab)
    guarded.set_quota({SLOTS: 1000})
    add_webhook(lab, baseline, delay=0)
    samples = {guarded: [], baseline: []}
    for _ in range(SAMPLES):
        for team, seconds in samples.items():
            pod = pod_object(team.namespace, lab.unique("pod"), [team.claim()])
            time.sleep(0.1)
            seconds.append(timed(lab.api.create, team.pods_path, pod))
    return [median_and_p95(seconds)[0] for seconds in samples.values()]


def lone_create():
    with running_controller(flags=()) as controller:
        lab, costs = controller.lab, []
        lab.controller = controller
        lab.plane.processes["kube-scheduler"].kill()
        for first, count in ((0, 1000), (1000, 10_000)):
            create_all(lab.api, (pod_object("default", f"pod-{n}", [f"data-{n}"]) for n in range(first, count)))
            time.sleep(5)
            cost, base = _medians(lab)
            figures = f"median {cost:.1f} ms; through an allow-all webhook {base:.1f} ms ({cost / base:.1f}x)"
            report(f"a lone pod create among {count} pods", figures, cost <= 3 * base)
            costs.append(cost)
    report("the same with ten times the pods", f"{costs[1] / costs[0]:.2f}x", costs[1] <= 1.25 * costs[0])
