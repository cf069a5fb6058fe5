"""The agent's options, and the little of the cluster that it sees: its Node and CSINode, CSIDrivers and ConfigMaps."""

from collections.abc import Callable
from pathlib import Path

from nodeagent.base import names
from nodeagent.base.objects import Json
from nodeagent.base.records import Record, T
from nodeagent.base.schema import Reader
from nodeagent.findings import NodeView
from nodeagent.kube import watch
from nodeagent.kube.api import CSI_DRIVERS, CSI_NODES, NODES, VOLUME_ATTACHMENTS, Api, in_namespace
from nodeagent.kube.lists import decoder_of
from nodeagent.kube.node import AgentNode, read_agent_node
from nodeagent.kube.watch import Watch
from nodeagent.limits.answers import CountHistory
from nodeagent.limits.csinode import CsiDriverObject
from nodeagent.limits.volume_attachment import Attachment, AttachmentObject, attachment_name, read_attachment
from nodeagent.rules.attach_errors import Refusals


class AgentOptions(Record):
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
    refusals: Refusals = Refusals()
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


class AgentWatches:
    """The agent's watches, and its look-ups of VolumeAttachments."""

    def __init__(self, api: Api, options: AgentOptions, on_change: Callable[[], None]) -> None:
        def watch(path: str, read: Callable[[Json], T], **selectors: str) -> Watch[T]:
            return Watch(api, path, read, lambda *_: on_change(), selectors, options.watch_timeout)

        self.api = api
        self.count_history = CountHistory()
        self.node_name = options.node_name
        self.nodes = watch(NODES, read_agent_node, fieldSelector=f"metadata.name={self.node_name}")
        self.csinodes = watch(CSI_NODES, dict, fieldSelector=f"metadata.name={self.node_name}")  # Written back whole.
        self.csidrivers = watch(CSI_DRIVERS, Reader(CsiDriverObject, lambda csidriver: csidriver))
        self.config_maps = watch(
            in_namespace(options.namespace, "configmaps"), dict, labelSelector=names.OVERRIDES_LABEL
        )
        self.watches = (self.nodes, self.csinodes, self.csidrivers, self.config_maps)

    @property
    def node(self) -> AgentNode | None:
        return self.nodes.get(self.node_name)

    @property
    def csinode(self) -> Json | None:
        return self.csinodes.get(self.node_name)

    @property
    def heard_from_all(self) -> bool:
        return all(watch.synced or watch.error for watch in self.watches)

    @property
    def problem(self) -> str | None:
        return next((f"Cannot watch {watch.resource}: {watch.error}" for watch in self.watches if watch.error), None)

    @property
    def update_periods(self) -> dict[str, int | None]:
        """For each CSIDriver, the seconds between the kubelet's refreshes of the count, if it asks for them."""
        return {driver: csidriver.update_period for driver, csidriver in self.csidrivers.copy().items()}

    def attachment(self, driver: str, handle: str) -> Attachment | None:
        return self.attachment_named(attachment_name(handle, driver, self.node_name))

    def attachment_named(self, name: str) -> Attachment | None:
        item = self.api.find(f"{VOLUME_ATTACHMENTS}/{name}")
        return None if item is None else read_attachment(item)

    def deleted_attachments(self) -> list[Attachment]:
        """This node's VolumeAttachments that are being deleted. No selector finds them, so the whole list is read."""
        attachments = map(read_attachment.read, self.api.items(VOLUME_ATTACHMENTS, decoder_of(AttachmentObject)))
        return [attachment for attachment in attachments if attachment.node == self.node_name and attachment.is_deleted]
