"""Keeps the measured amounts from flapping as nodes, and their network interfaces, come and go."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from nodeagent.fleet.karpenter.amounts import TypeOfDriver

RISE_MUST_LAST = 300
RISE_ON_RETURN_MUST_LAST = 40  # A new node is at its highest until it has its network interfaces.
OUTLIVES_ITS_NODES = 3600  # Not for ever: one odd node may have set it so low that no other is launched.
AGENTS_TAKE_A_RULE_WITHIN = 60


class _Held(NamedTuple):
    amount: int
    may_rise_at: float
    measured_at: float  # When the type last had a live node.


class SteadyAmounts:
    """A machine type's first live node and a fall count at once, and a rise only when it has lasted."""

    def __init__(self) -> None:
        self._held: dict[TypeOfDriver, _Held] = {}
        self._live: Collection[TypeOfDriver] = ()
        self._follows_until = 0.0

    def rules_changed(self, now: float) -> None:
        """An edit is no flap, so all that it causes counts at once."""
        self._follows_until = now + AGENTS_TAKE_A_RULE_WITHIN

    def update(self, measured: Mapping[TypeOfDriver, int], now: float) -> dict[TypeOfDriver, int]:
        earlier = {} if now < self._follows_until else self._held
        self._held = {key: held for key, held in earlier.items() if now - held.measured_at < OUTLIVES_ITS_NODES}
        for key, amount in measured.items():
            held = self._held.get(key)
            if held and key not in self._live:
                held = held._replace(may_rise_at=now + RISE_ON_RETURN_MUST_LAST)
            if held and amount > held.amount and now < held.may_rise_at:
                self._held[key] = held._replace(measured_at=now)
            else:
                self._held[key] = _Held(amount, now + RISE_MUST_LAST, now)
        self._live = set(measured)
        return {key: held.amount for key, held in self._held.items()}
