"""The writing side of a ``Storage``: which store gets which record. See ``core.outbox``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ..core.outbox import Outcomes
from ..state.record import Record
from .delivery import DeliveryQueue, log
from .protocol import QueryableStore, Selection, Store
from .reader import StoreReader
from .settings import Rules


@dataclass(frozen=True)
class Provider:
    name: str
    store: Store
    rules: Rules
    queue: DeliveryQueue

    def takes(self, agent: str) -> bool:
        agents = self.rules.agents
        return agents is None or agent in agents or agent.rpartition(".")[2] in agents


@dataclass(frozen=True)
class StoreSink:
    providers: Mapping[str, Provider]
    default: str | None

    def write(self, records: Sequence[Record]) -> Outcomes:
        outcomes = {}
        for provider in self.providers.values():
            kept = [r for r in map(provider.rules.apply, records) if r and provider.takes(r.agent)]
            if kept:
                outcomes[provider.name] = provider.queue.send(partial(provider.store.write, kept))
        return outcomes

    def erase(self, agent: str, conversation: str | None, owner: str | None) -> Outcomes:
        """In every store, since the rules may once have been different."""
        selection = Selection(agent=agent, conversation=conversation, owner=owner)
        which = f"owner={owner!r}" if conversation is None else f"conversation={conversation!r}"
        what = f"Selection(agent={agent!r}, {which})"
        return {
            name: provider.queue.send(partial(provider.store.erase, selection), erasing=what)
            for name, provider in self.providers.items()
        }

    def state_store(self, agent: str) -> StoreReader | None:
        for provider in sorted(self.providers.values(), key=lambda p: p.name != self.default):
            if provider.takes(agent) and isinstance(provider.store, QueryableStore):
                return StoreReader(provider.name, provider.store)
        log.warning("No store can hold the state of Agent %r, so a restart loses it.", agent)
        return None
