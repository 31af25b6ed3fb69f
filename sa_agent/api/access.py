"""What all operations start from: a place, a bridge, and a fresh lease for each."""

from __future__ import annotations

from ..config import Commit, TurnOptions, checked_options
from ..core.bridge import Bridge
from ..core.lease import Lease
from ..core.protocols import Backend


class Access:
    def __init__(self, backend: Backend, bridge: Bridge) -> None:
        self._backend = backend
        self._bridge = bridge

    def _lease(self, commit: Commit | None = None, wait: float | None = None) -> Lease:
        backend, config = self._backend, self._backend.spec.config
        given = checked_options({"commit": commit, "wait": wait}, TurnOptions)
        repository = backend.repository(given.get("commit", config.commit))
        wait = given.get("wait", config.wait)
        return Lease(backend, repository, self._bridge, wait=wait)
