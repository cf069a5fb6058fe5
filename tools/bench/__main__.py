import os
import platform
import sys

from tools.bench import agent, fleet, quota, rescue, saved, scale, simulation, slot_requests, workloads

PARTS = {
    "latency": agent.latency,
    "memory": agent.memory,
    "idle": agent.idle,
    "rescue": rescue.stuck_pods,
    "simulation": simulation.all_histories,
    "rescue-cpu": rescue.controller_cpu,
    "edit": fleet.one_edit,
    "scale": scale.many_nodes,
    "workloads": workloads.many_pods,
    "large-pods": scale.large_pods,
    "saved": saved.files_and_page,
    "help": scale.help_cpu,
    "quota": quota.lone_create,
    "slot-requests": slot_requests.pod_create,
    "controller-memory": quota.memory,
}

if unknown := set(sys.argv[1:]) - PARTS.keys():
    sys.exit(f"No part is named {', '.join(unknown)}. There are: {', '.join(PARTS)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
