"""What all operations start from: a place, a bridge, and a fresh lease for each."""

from __future__ import annotations

from ..config import Commit
from ..core.bridge import Bridge
from ..core.lease import Lease
from ..core.protocols import Place
from .options import TurnOptions, checked


class Access:
    def __init__(self, place: Place, bridge: Bridge) -> None:
        self._place = place
        self._bridge = bridge

    def _lease(self, commit: Commit | None = None, wait: float | None = None) -> Lease:
        place, config = self._place, self._place.spec.config
        given = checked({"commit": commit, "wait": wait}, TurnOptions)
        home = place.home(given.get("commit", config.commit))
        wait = given.get("wait", config.wait)
        return Lease(place, home, self._bridge, wait=wait)
