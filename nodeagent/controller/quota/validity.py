"""Whether a ResourceQuota can hold some amounts. The API server knows best, so a dry run asks it."""

import functools

from nodeagent.kube.api import Api, ApiError, in_namespace
from nodeagent.quota.budget import Amounts, Terms


class Validity:
    def __init__(self, api: Api, own_namespace: str) -> None:
        @functools.lru_cache(maxsize=4096)
        def objection(key: str, is_whole: bool) -> str | None:
            quota = {"metadata": {"name": "dry-run"}, "spec": {"hard": {key: "1" if is_whole else "0.5"}}}
            try:
                api.create(in_namespace(own_namespace, "resourcequotas"), quota, dry_run=True)
            except ApiError as error:
                if error.status == 422:
                    return str(error).rpartition(": ")[2].rstrip("]")
                if error.status not in (403, 409):  # Those come after validation.
                    raise
            return None

        self._objection = objection

    def check(self, amounts: Amounts, where: str) -> Amounts:
        """Returns the amounts if a ResourceQuota can hold them, or raises a ValueError that names the key."""
        for key, amount in amounts.items():
            if objection := self._objection(key, amount % 1 == 0):
                raise ValueError(f"{where}: {key}: {objection}")
        return amounts

    def check_terms(self, terms: Terms) -> Terms:
        self.check(terms.budget, "spec.hard")
        self.check(terms.default, "spec.namespaceDefault")
        return terms
