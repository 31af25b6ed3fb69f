"""Compare-and-swap on mem0, which has only adding, listing and deleting.

This is Paxos with one acceptor. A writer adds a claim that outranks all it has seen, reads the
state, adds the new state at its claim's rank, and looks again. If nothing outranks it then, every
later writer will read its state. Otherwise it cannot tell whether the rival did, so it claims
again and finds out from the state's list of recent writes.

There is no lock to expire and no clock to trust: what a dead or stalled writer leaves, however
late, is outranked. It needs only that a memory one listing has shown is in all later ones.
"""

from __future__ import annotations

import time
import uuid
from dataclasses import asdict, dataclass, field

from ...core.backoff import backoff
from ...errors import StoreError
from .clients import Where
from .versions import Version, Versions, newest, next_rank

_CLAIM, _STATE = "claim", "state"
_WRITES_KEPT = 16
_ROUNDS = 20


@dataclass(frozen=True)
class _State:
    text: str | None = None
    #: The latest swaps that led to it, oldest first.
    writes: list[str] = field(default_factory=list)


def _current(seen: list[Version]) -> _State:
    version = newest(seen).get(_STATE)
    return _State(**version.value()) if version else _State()


def _outranked(rank: str, seen: list[Version]) -> bool:
    return any(version.rank > rank for version in seen)


def _has(slot: str, rank: str, seen: list[Version]) -> bool:
    return any((v.slot, v.rank) == (slot, rank) and v.whole for v in seen)


class Register:
    """One conversation's state."""

    def __init__(self, versions: Versions, where: Where) -> None:
        self._versions, self._where = versions, where

    def load(self) -> str | None:
        return _current(self._look()).text

    def swap(self, old: str | None, new: str) -> bool:
        me = uuid.uuid4().hex[:12]
        offered_on: _State | None = None
        for attempt in range(_ROUNDS):
            began, seen = time.monotonic(), self._look()
            if offered_on is None and _current(seen).text != old:
                return False
            rank = next_rank(seen)
            seen = self._add(_CLAIM, rank, None)
            if _outranked(rank, seen):
                self._withdraw(rank, seen)
            else:
                state = _current(seen)
                if me not in state.writes and state.text == old:
                    offered_on, state = state, _State(new, [*state.writes, me][-_WRITES_KEPT:])
                if offered_on is None:
                    self._withdraw(rank, seen)
                    return False
                # A rival's state is written again too, so that our offer cannot return later.
                if self._settle(rank, state):
                    return _won(me, offered_on, state)
            took = time.monotonic() - began
            time.sleep(backoff(attempt, first=took, longest=4 * took))
        raise StoreError("Too many writers are competing for one conversation in mem0.")

    def _settle(self, rank: str, state: _State) -> bool:
        seen = self._add(_STATE, rank, asdict(state))
        if _outranked(rank, seen):
            return False
        if not _has(_CLAIM, rank, seen):  # the conversation was erased meanwhile
            self._withdraw(rank, seen)
            return False
        self._versions.delete(v for v in seen if (v.slot, v.rank) != (_STATE, rank))
        return True

    def _withdraw(self, rank: str, seen: list[Version]) -> None:
        self._versions.delete(version for version in seen if version.rank == rank)

    def _look(self) -> list[Version]:
        return self._versions.find(self._where, steady=True)

    def _add(self, slot: str, rank: str, value: object) -> list[Version]:
        self._versions.add(self._where, slot, rank, value)
        return self._versions.wait(
            self._where, lambda seen: _has(slot, rank, seen) or _outranked(rank, seen)
        )


def _won(me: str, offered_on: _State, state: _State) -> bool:
    if me in state.writes:
        return True
    if len(state.writes) == _WRITES_KEPT and not set(offered_on.writes) & set(state.writes):
        raise StoreError("Other writers in mem0 overtook a save, which may or may not have held.")
    return False
