"""Finds the ids of cloud accounts, subscriptions and projects in a dump, and replaces each wherever it stands."""

import functools
import hmac
import json
import re
import secrets

from nodeagent.base import names
from nodeagent.base.objects import Json, name_of
from nodeagent.fleet.model.nodes import read_node
from nodeagent.fleet.model.volumes import read_volume
from nodeagent.kube.saved import kinds
from nodeagent.limits.volume_attachment import attachment_name, read_attachment

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NUMBER_OR_UUID = rf"({_UUID}|[0-9a-f]{{32}}|[0-9]{{10,21}})(?![0-9a-z])"
_PROJECT = r"([a-z][-a-z0-9]{4,28}[a-z0-9]|[0-9]{10,21})"  # Of Google Cloud.
_SLASH = "(?:/|%2f)"
_IS = r"s?[-_ ]?(?:id|number)?(?:[\W_]{1,7}|%2f)"  # As in `account 1`, `"account-id":"1"` and `accounts/1`.

# Where an id shows what it is, by a word that such a text must have. The text is JSON in lower case.
_PLACES = {
    "arn:": r"arn:[-\w]+:[-\w]+:[-\w]*:([0-9]{12})",
    ".dkr.": r"([0-9]{12})\.dkr\.",
    "account": rf"account{_IS}{_NUMBER_OR_UUID}",
    ".gserviceaccount.": rf"@{_PROJECT}\.iam\.gserviceaccount|([0-9]{{10,21}})(?:-compute)?@[-.\w]+\.gserviceaccount",
    "subscription": rf"subscription{_IS}{_NUMBER_OR_UUID}",
    "tenant": rf"tenant{_IS}{_NUMBER_OR_UUID}",
    "project": (
        rf"project{_IS}{_NUMBER_OR_UUID}|project[-_ ]?id\W{{1,7}}{_PROJECT}"
        rf"|projects{_SLASH}(?:[-.\w]+:)?{_PROJECT}{_SLASH}(?:zones|regions|locations|global|serviceaccounts)"
    ),
    "gce://": rf"gce://(?:[-.\w]+:)?{_PROJECT}/",
    "gke_": rf"gke_{_PROJECT}_[a-z]+-[a-z]+[0-9]",
    ".c.": rf"\.c\.{_PROJECT}\.internal",
    ".goog": rf"{_PROJECT}\.svc\.id\.goog",
    "ocid1.": r"ocid1\.(?:tenancy|compartment)\.[\w.]*\.(\w{20,})",  # Oracle
    "crn:": r"crn:v1:[-\w:]+:a/([0-9a-f]{32})",  # IBM
    "acs:": r"acs:\w+:[-\w]*:([0-9]{16})",  # Alibaba
    "client": rf"client{_IS}({_UUID})",
    "login.": rf"login\.[-.\w]+/({_UUID})",  # Azure's tenant
    "sts.windows": rf"sts\.windows\.net/({_UUID})",
    # A cloud's error may give an id with less around it. Elsewhere these would match quantities and users' labels.
    # A plain word is not taken for a project here, since it may be the name of a folder.
    '"message"': (
        r'(?:(?<![-\w])|(?<=\\n))(?<!":")([0-9]{12})(?![-\w])'
        rf"|/v[.0-9]+/([0-9a-f]{{32}})/|(?:object id|identifier|directory) \W{{1,2}}({_UUID})"
        rf"""|(?:(?<![a-z]/)projects/|gcr\.io/|pkg\.dev/|project:? (?:\\?['"])?)(?=[a-z]*[-0-9]){_PROJECT}"""
    ),
}
_PATTERNS = {word: re.compile(pattern) for word, pattern in _PLACES.items()}
_ATTACHMENT_NAME = re.compile(r"csi-[0-9a-f]{64}")
_WITH_HANDLES = re.compile(rf'{{"apiVersion":"[^"]+","kind":"({kinds.NODE}|{kinds.VOLUME}|{kinds.ATTACHMENT})"')
# A migrated disk has `projects/UNSPECIFIED`. The reports go by the others, so no part of one is taken for an id.
_NO_IDS = f"unspecified {names.PRODUCT} kube-system default kubernetes topology karpenter"


class Masks:
    """Call `notice` with all the text first: an id may stand bare in one object, and show itself in a later one."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)  # Without it, anyone could try every account number.
        self._ids: set[str] = set()
        self._handles: dict[str, set[str]] = {}  # By volume and by Node, once one of them has shown an id.
        self._attachment_names: dict[str, str] = {}

    def notice(self, text: str) -> None:
        text = text.lower()
        for word, pattern in _PATTERNS.items():
            if word in text:
                self._ids.update(filter(_is_id, (found[found.lastindex or 0] for found in pattern.finditer(text))))

    def mask_of(self, secret: str) -> str:
        """It is as long as the id where it can be, and is valid in any name or label."""
        return f"masked{hmac.digest(self._key, secret.lower().encode(), 'sha256').hex()}"[: max(12, len(secret))]

    def in_text(self, text: str) -> str:
        return self._any_id.sub(lambda found: self.mask_of(found[0]), text) if self._ids else text

    def in_object(self, line: str) -> str:
        """Masks one object's JSON. Nodes and volumes must come before their VolumeAttachments."""
        masked = self.in_text(line)
        if (self._handles or masked != line) and _WITH_HANDLES.match(line):
            self._follow_handles(json.loads(line))
        if not self._attachment_names:
            return masked
        return _ATTACHMENT_NAME.sub(lambda found: self._attachment_names.get(found[0], found[0]), masked)

    def _follow_handles(self, item: Json) -> None:
        """A VolumeAttachment's name is a hash of its handle and its node, which would confirm a guess at the id."""
        kind, name = item["kind"], name_of(item)
        if kind == kinds.NODE:
            listed = read_node(item).listed.values()
            self._handles[f"node/{name}"] = {handle for of_driver in listed for handle in of_driver.handles}
        elif kind == kinds.VOLUME and (volume := read_volume(item).volume):
            self._handles[f"pv/{name}"] = {volume.handle}
        elif kind == kinds.ATTACHMENT:
            attachment = read_attachment(item)
            driver, node, volume_name = attachment.driver, attachment.node, attachment.persistent_volume
            for handle in self._handles.get(f"pv/{volume_name}") or self._handles.get(f"node/{node}") or ():
                if attachment_name(handle, driver, node) == name:  # The reports find some by that name alone.
                    self._attachment_names[name] = attachment_name(self.in_text(handle), driver, self.in_text(node))

    @functools.cached_property
    def _any_id(self) -> re.Pattern[str]:
        # A project may be named by a plain word. That stays in a longer word, a field's name and an API group.
        whole_word = r'(?<![a-z]){}(?![a-z]|":|\.(?:k8s|gke|kubernetes)\.io)'
        longest_first = sorted(self._ids, key=len, reverse=True)
        return re.compile("|".join(whole_word.format(each) if each.isalpha() else each for each in longest_first), re.I)


def _is_id(text: str) -> bool:
    is_size = len(text) == 12 and text.isdecimal() and (int(text) % 2**20 == 0 or int(text) % 10**8 == 0)
    return not is_size and text not in _NO_IDS
