"""`fit` as text."""

import math
from collections import defaultdict

from nodeagent.base.text import plural, some_of
from nodeagent.cli.text.terminal import echo_line, echo_paragraph, echo_table
from nodeagent.fleet.reports.fit import Drain, Room
from nodeagent.fleet.reports.parts import NOT_JUDGED

BEST_CASE = "This is a best case: the scheduler takes pods in its own order, and may leave more waiting."
PODS_SHOWN = 10


def show_drain(drain: Drain) -> None:
    moving = f"Draining {plural(len(drain.nodes), 'node')} moves {plural(len(drain.pods), 'pod')} with volumes"
    if drain.unplaced:
        echo_paragraph(f"{moving}. No slots are left for {len(drain.unplaced)}:", colour="red")
    else:
        echo_paragraph(f"{moving}. There are slots for all.", colour="green")
    by_reason = defaultdict(list)
    for key, reason in sorted(drain.unplaced.items()):
        by_reason[reason].append(key)
    for reason, keys in by_reason.items():
        echo_paragraph(f"{some_of(keys, PODS_SHOWN)}: {reason}", indent=2)
    if drain.by and drain.groups:
        rows = ((group or "(none)", *figures) for group, figures in drain.groups.items())
        echo_table([drain.by.upper(), "PODS", "UNPLACED"], rows)
    _show_waiting(drain.waiting)
    echo_paragraph(f"{BEST_CASE} {NOT_JUDGED}" if drain.is_best_case else NOT_JUDGED)


def show_room(room: Room) -> None:
    echo_paragraph(f"Room for pods with {plural(room.volumes, 'volume')} of {room.driver}: {_amount(room.total)}")
    if room.by and room.groups:
        rows = ((group or "(none)", _amount(pods)) for group, pods in room.groups.items())
        echo_table([room.by.upper(), "ROOM"], rows)
    for obstacle, pods in room.out_of_reach.items():
        echo_line(f"Not counted, on nodes that are {obstacle}: {_amount(pods)}")
    _show_waiting(room.waiting)
    echo_line(NOT_JUDGED)


def _show_waiting(pods: int) -> None:
    if pods:
        echo_paragraph(f"The same slots may go to {plural(pods, 'other pod')} with no node yet.", colour="yellow")


def _amount(pods: float) -> str:
    return "no limit" if pods == math.inf else str(pods)
