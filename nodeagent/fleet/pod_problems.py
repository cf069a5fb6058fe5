"""The pods that wait for a slot."""

from collections.abc import Iterator

from nodeagent.fleet.advice import advice_for, cause_of
from nodeagent.fleet.attaching import failed_attaches
from nodeagent.fleet.problem import Problem
from nodeagent.fleet.shortage import Shortages
from nodeagent.fleet.usage import Fleet


def pod_problems(fleet: Fleet) -> Iterator[Problem]:
    yield from _failed_attaches(fleet)
    yield from _pods_that_fit_nowhere(fleet)


def _failed_attaches(fleet: Fleet) -> Iterator[Problem]:
    for failed in failed_attaches(fleet):
        kind = "PodStuck" if failed.is_stuck else "AttachFailing"
        message = f"{cause_of(failed)}. {advice_for(fleet, failed)}"
        yield Problem(kind, f"pod/{failed.pod.key}", message, failed.pod.node, failed.volume.driver)


def _pods_that_fit_nowhere(fleet: Fleet) -> Iterator[Problem]:
    for pod, shortage in Shortages(fleet).of_waiting_pods():
        yield Problem("PodFitsNowhere", f"pod/{pod.key}", f"fits nowhere: {shortage.text}", None, shortage.driver)
