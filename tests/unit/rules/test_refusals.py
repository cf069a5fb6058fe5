"""Which attach errors teach a ceiling. The fragments are from the drivers' source and from bug reports."""

import pytest

from nodeagent.base.names import AZURE, CINDER, EBS, GCE
from nodeagent.limits.learning import Machine, learn
from nodeagent.limits.pending_attaches import PendingAttaches
from nodeagent.limits.volume_attachment import AttachError, Attachment
from nodeagent.limits.volumes import ListedHandles
from nodeagent.rules.attach_errors import Refusal, Refusals, parse_refusals
from tests.unit.helpers import cli

CODES = {
    "Unknown": 2,
    "InvalidArgument": 3,
    "ResourceExhausted": 8,
    "FailedPrecondition": 9,
    "Internal": 13,
    "Unavailable": 14,
}
HETZNER, DIGITAL_OCEAN, LINODE = "csi.hetzner.cloud", "dobs.csi.digitalocean.com", "linodebs.csi.linode.com"
OCI, UPCLOUD, UNLISTED = "blockvolume.csi.oraclecloud.com", "storage.csi.upcloud.com", "disks.example"

FULL_NODES = [
    (EBS, "ResourceExhausted", "api error AttachmentLimitExceeded: 27 for this instance type"),
    (EBS, "Internal", "api error AttachmentLimitExceeded"),
    ("ebs.csi.eks.amazonaws.com", "Internal", "api error AttachmentLimitExceeded"),
    (GCE, "InvalidArgument", "hyperdisk-balanced disks count should be less than or equal to [16]"),
    (GCE, "Internal", "Exceeded limit 'maximum_persistent_disks' on resource 'a'"),
    (AZURE, "Internal", "could not find disk(a) in current disk list(len: 8) nor in diskMap(map[])"),
    (AZURE, "Internal", "could not find enough disk luns"),
    (HETZNER, "Internal", "maximum number of volumes already attached to the server"),
    (CINDER, "Internal", "403: maximum allowed number of disk devices (26)"),
    (CINDER, "ResourceExhausted", "maximum allowed number of disk devices"),
    (HETZNER, "ResourceExhausted", "max number of attachments per server reached"),
    (DIGITAL_OCEAN, "ResourceExhausted", "cannot attach more volumes to the Droplet"),
    (DIGITAL_OCEAN, "ResourceExhausted", "cannot attach more than 7 volumes"),
    (LINODE, "ResourceExhausted", "max number of volumes (7) already attached to instance"),
    ("csi.vsphere.vmware.com", "Internal", "fault: missing SCSI controller"),
    (OCI, "Internal", "Max number of volumes are already attached"),
    ("diskplugin.csi.alibabacloud.com", "Internal", "ErrorCode: InstanceDiskLimitExceeded"),
    ("csi.scaleway.com", "ResourceExhausted", "max number of volumes reached for instance a"),
    ("csi.proxmox.sinextra.dev", "Internal", "no free lun found"),
    (UPCLOUD, "ResourceExhausted", "more than the maximum supported"),
    (UPCLOUD, "ResourceExhausted", "limit of the number of attached devices"),
    (UNLISTED, "ResourceExhausted", "cannot migrate or generate a disk"),
]
LOOK_ALIKES = [
    (GCE, "ResourceExhausted", "RATE_LIMIT_EXCEEDED"),
    (GCE, "ResourceExhausted", "RESOURCE_OPERATION_RATE_EXCEEDED"),
    (GCE, "ResourceExhausted", "googleapi: Error 429"),
    (GCE, "ResourceExhausted", "QUOTA_EXCEEDED"),
    (GCE, "ResourceExhausted", "not permitted due to backoff condition"),
    (GCE, "InvalidArgument", "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"),
    (EBS, "Internal", "RequestLimitExceeded"),
    (EBS, "Internal", "VolumeInUse"),
    (EBS, "Internal", "stuck in attaching state"),
    (AZURE, "Internal", "TooManyRequests"),
    (AZURE, "Internal", "OperationNotAllowed"),
    (AZURE, "Internal", "could not find disk(a) in current disk list(len: 3) nor in diskMap(map[])"),
    (AZURE, "Internal", "could not find disk(a) in current disk list(len: 8) nor in diskMap(map[b:1])"),
    (AZURE, "Internal", "cannot find Lun for disk a"),
    (UNLISTED, "ResourceExhausted", "grpc: received message larger than max (5 vs. 4)"),
    (UNLISTED, "ResourceExhausted", "trying to send message larger than max"),
    (CINDER, "Internal", "within the allotted time"),
    (HETZNER, "Unavailable", "server is locked"),
    (HETZNER, "FailedPrecondition", "volume is attached"),
    (DIGITAL_OCEAN, "FailedPrecondition", "attached to the wrong droplet"),
    (DIGITAL_OCEAN, "ResourceExhausted", "volume limit has been reached"),
    (LINODE, "FailedPrecondition", "already attached to linode"),
    (OCI, "Internal", "already attached to another node"),
    (OCI, "Internal", "rate limited(attach)"),
    (UNLISTED, "ResourceExhausted", "the project's quota is used up"),
    (UNLISTED, "ResourceExhausted", "RATE_LIMIT_EXCEEDED"),
    (UNLISTED, "ResourceExhausted", "Too Many Requests"),
    (UNLISTED, "ResourceExhausted", "too_many_requests"),
    (UNLISTED, "ResourceExhausted", "RateLimited"),
    (UNLISTED, "ResourceExhausted", "request limit reached"),
    (UNLISTED, "ResourceExhausted", "the call rate is too high"),
    (UNLISTED, "Internal", "no more disks"),
]


def ceiling_after(driver, code, text):
    """Five are attached, and a sixth is refused every second. The CSI driver has answered 8."""
    attaches = PendingAttaches(Refusals())
    attaches.answer = 8
    attaches.see(ListedHandles(frozenset("abcde"), frozenset("abcdef")), 0)
    for now in range(10):
        refused = Attachment("node", driver, "f", False, AttachError(text, code, now))
        attaches.look({"f": refused}.get, list, now)
    learned_limit = learn(None, attaches.outcome(10), Machine(), 10)
    return learned_limit and learned_limit.limit


@pytest.mark.parametrize("has_code", [True, False])
@pytest.mark.parametrize(
    ("driver", "code", "text", "learned_limit"),
    [*((*row, 5) for row in FULL_NODES), *((*row, None) for row in LOOK_ALIKES)],
)
def test_only_a_full_node_is_learned_from(driver, code, text, learned_limit, has_code):
    message = f"rpc error: code = {code} desc = {text}"
    assert ceiling_after(driver, CODES[code] if has_code else None, message) == learned_limit


@pytest.mark.parametrize(("code", "maximum"), [("Internal", 8), ("Unknown", 16)])
def test_a_stated_maximum_is_the_ceiling(code, maximum):
    text = f"OperationNotAllowed: data disks allowed to be attached to a VM of this size is {maximum}."
    assert ceiling_after(AZURE, CODES[code], text) == maximum


def test_a_limit_of_one_disk_type_names_it():
    refusal = Refusals().read(GCE, "400: hyperdisk-balanced disks count should be less than or equal to [16]", None)
    assert (refusal.disk_type, refusal.most_of_type, refusal.maximum) == ("hyperdisk-balanced", 16, None)


def test_the_code_is_enough_for_a_driver_that_is_not_listed():
    assert (ceiling_after(UNLISTED, 8, "no"), ceiling_after(EBS, 8, "no")) == (5, None)


def test_an_admins_file_adds_to_the_table():
    refusals = Refusals((parse_refusals(f"version: 1\nrefusals:\n  {EBS}: Out of Bays\n".encode()),))
    texts = ("out of bays", "AttachmentLimitExceeded", "VolumeInUse")
    assert [bool(refusals.read(EBS, text, None)) for text in texts] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("version: 1\nrefusals: {a.example: [out of bays]}", "valid"),
        ("version: 2\nrefusals: {a.example: [out of bays]}", "version"),
        ("version: 1\nrefusals: {a.example: [full]}", "at least 6 characters"),
        ("version: 1\nrefusals: {a.example: [[]]}", "at least 1 item"),
        ("version: 1\nrefusals: {}\nmaxima: {a.example: 'holds (?P<maximum>[0-9]+)'}", "valid"),
        ("version: 1\nrefusals: {}\nmaxima: {a.example: 'holds ([0-9]+)'}", "needs a group (?P<maximum>...)"),
        ("version: 1\nrefusals: {}\ndiskCounts: {a.example: '('}", "is not a regular expression"),
        ("version: 1\nrefusals: {}\ndiskTypes: {a.example: [a]}", "must be a single regular expression"),
    ],
)
def test_validate_checks_such_a_file(text, said):
    result = cli("validate", "-", input=text)
    assert (result.exit_code, said in result.output) == (0 if said == "valid" else 1, True)


EVERY_FIELD = b"""
version: 1
refusals: {disks.example: out of bays}
maxima: {disks.example: 'Holds (?P<maximum>[^ ]+) disks'}
diskCounts: {disks.example: 'has (?P<disks>[0-9]+) disks'}
diskTypes: {disks.example: 'at most (?P<most>[0-9]+) of (?P<type>[a-z]+)'}
batches: {disks.example: batch failed}
"""


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("out of bays", Refusal(is_of_a_batch=True)),
        ("holds 12 disks", Refusal(maximum=12, is_of_a_batch=True)),
        ("holds many disks", None),
        ("holds 12345678901 disks", None),
        ("has 8 disks", Refusal()),
        ("has 7 disks", None),
        ("at most 4 of ssd", Refusal(disk_type="ssd", most_of_type=4)),
    ],
)
def test_an_admins_file_may_use_every_field(text, refusal):
    assert Refusals((parse_refusals(EVERY_FIELD),)).read(UNLISTED, text, None, answer=8) == refusal
