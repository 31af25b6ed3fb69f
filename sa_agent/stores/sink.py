"""The writing side of a ``Storage``: which store gets which record. See ``core.outbox``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial

from ..core.outbox import Outcomes, Redaction, StateStore, WasErased, stamp
from ..state.record import Record
from .delivery import DeliveryQueue, log
from .erasures import GuardedStore
from .memory import MemoryStore
from .protocol import QueryableStore, Selection, Store
from .reader import StoreReader
from .settings import Rules

# What a transaction says after its own erasure is stamped before the commit, and so before the
# erasure is. It is handed over here just after the erasure, by the same caller.
_own_erasure: ContextVar[int] = ContextVar("sa_agent_own_erasure", default=0)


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

    @cached_property
    def _guarded(self) -> dict[str, GuardedStore]:
        stores = {name: provider.store for name, provider in self.providers.items()}
        keepers = {name: each for name, each in stores.items() if isinstance(each, StateStore)}
        # For the stores that can keep no marks, one that other processes can see.
        shared = min(keepers.values(), key=lambda s: isinstance(s, MemoryStore), default=None)
        return {n: GuardedStore(n, store, keepers.get(n, shared)) for n, store in stores.items()}

    def write(
        self, records: Sequence[Record], at: int, was_erased: WasErased | None = None
    ) -> Outcomes:
        outcomes, at = {}, max(at, _own_erasure.get())
        for name, provider in self.providers.items():
            kept = [r for r in map(provider.rules.apply, records) if r and provider.takes(r.agent)]
            if kept:
                write = partial(self._guarded[name].write, kept, at, was_erased)
                outcomes[name] = provider.queue.send(write)
        return outcomes

    def erase(
        self, agent: str, conversation: str | None, owner: str | None, *, mark: bool = True
    ) -> Outcomes:
        """In every store, since the rules may once have been different."""
        _own_erasure.set(at := stamp())
        selection = Selection(agent=agent, conversation=conversation, owner=owner)
        which = f"owner={owner!r}" if conversation is None else f"conversation={conversation!r}"
        what = f"Selection(agent={agent!r}, {which})"
        return {
            name: provider.queue.send(
                partial(self._guarded[name].erase, selection, at if mark else None), erasing=what
            )
            for name, provider in self.providers.items()
        }

    def redact(self, redaction: Redaction, records: Sequence[Record]) -> Outcomes:
        outcomes, at, source = {}, stamp(), redaction.conversation
        _own_erasure.set(at)
        what = f"message {redaction.seq} of {source.agent} {source.conversation!r}"
        for name, provider in self.providers.items():
            if provider.takes(source.agent):
                kept = list(filter(None, map(provider.rules.apply, records)))
                redact = partial(self._guarded[name].redact, redaction, records, kept, at)
                outcomes[name] = provider.queue.send(redact, erasing=what)
        return outcomes

    def state_store(self, agent: str) -> StoreReader | None:
        for provider in sorted(self.providers.values(), key=lambda p: p.name != self.default):
            if provider.takes(agent) and isinstance(provider.store, QueryableStore):
                return StoreReader(provider.name, provider.store)
        log.warning("No store can hold the state of Agent %r, so a restart loses it.", agent)
        return None
