"""How the agent was asked to run. Times are in seconds."""

from dataclasses import dataclass, field
from pathlib import Path

from nodeagent.base import names
from nodeagent.findings import NodeView
from nodeagent.kube import watch
from nodeagent.rules.refusals import Refusals


@dataclass(frozen=True)
class AgentOptions:
    node_name: str = ""
    namespace: str = names.PRODUCT
    host_root: Path = NodeView.host_root
    kubelet_dir: Path = NodeView.kubelet_dir
    instance_type: str = ""
    cloud_api: bool = False
    signatures: Path | None = None
    dry_run: bool = False
    observe_only: bool = False
    allow_swap: bool = False
    slot_resource: bool = False
    learn: bool = True
    refusals: Refusals = field(default_factory=Refusals)
    csi_sockets: bool = True
    startup_taint: str = names.STARTUP_TAINT
    wait_for_drivers: tuple[str, ...] = ()

    rescan_interval: float = 60
    driver_timeout: float = NodeView.timeout
    disk_grace: float = 120
    probe_interval: float = 300
    holder_loss_delay: float = 600
    swap_spread: float = 300
    swap_rise_delay: float = 600
    startup_timeout: float = 300
    watch_timeout: float = watch.DEFAULT_TIMEOUT

    def view(self) -> NodeView:
        """What drivers know of the node before the cluster adds to it."""
        return NodeView(
            host_root=self.host_root,
            kubelet_dir=self.kubelet_dir,
            instance_type=self.instance_type,
            cloud_api=self.cloud_api,
            timeout=self.driver_timeout,
            signatures=self.signatures,
            csi_sockets=self.csi_sockets,
        )
