"""Asking the app's ``when`` and ``confirm`` functions which tools are offered, and may run."""

from __future__ import annotations

from functools import partial
from itertools import takewhile
from typing import Any

from pydantic_ai.exceptions import ApprovalRequired

from ..core.lease import Lease, log
from ..errors import ConfigError
from ..state.approval import same_call
from ..state.message import ToolCall
from .setup import Setup


class Forbidden(Exception):
    """``when`` was false just before the tool was to run."""


class Offer:
    """The tools that the next request leaves out, and the instructions that go with the rest."""

    def __init__(self, lease: Lease, setup: Setup) -> None:
        self._lease = lease
        self._setup = setup
        self._conditional = [name for name, each in setup.tools.options.items() if each.when]
        self._last: set[str] | None = None
        self.hidden: set[str] = set()
        self.instructions = setup.instructions

    async def renew(self) -> bool:
        """True if the instructions have changed."""
        before = self.instructions
        if self._conditional:
            self.hidden, self.instructions = await self._lease.consult(self._decide)
            self._last = self.hidden
        return self.instructions != before

    def _decide(self) -> tuple[set[str], str | None]:
        hidden = {name for name in self._conditional if not self._offers(name)}
        # Other tools break the provider's cache anyway, which other instructions alone would do.
        return hidden, self.instructions if hidden == self._last else self._setup.instruct()

    def _offers(self, name: str) -> bool:
        lease = self._lease
        allowed = lease.repository.attempt(partial(_allows, lease, self._setup, name))
        if isinstance(allowed, ConfigError):
            raise allowed
        if isinstance(allowed, Exception):
            failed = "The when of the tool %s of %s failed, so that is not offered."
            log.error(failed, name, lease.label, exc_info=allowed)
        return allowed is True


class Gate:
    """What stands between a call and its tool."""

    def __init__(self, lease: Lease, setup: Setup) -> None:
        self._lease = lease
        self._setup = setup
        #: The calls that were found to need approval, by the ``seq`` of their response and id.
        self._held: set[tuple[int, str]] = set()

    def hold(self, call_id: str) -> None:
        if response := self._lease.state.response:
            self._held.add((response.seq, call_id))

    def is_twin(self, call: ToolCall) -> bool:
        """Whether the approval of an earlier call in its response would be this one's too."""
        response, unique_by = self._lease.state.response, self._setup.tools.unique_by(call.name)
        if response is None:
            return False
        earlier = takewhile(lambda other: other.id != call.id, response.tool_calls)
        held = (other for other in earlier if (response.seq, other.id) in self._held)
        return any(same_call(other, call, unique_by) for other in held)

    def asks_the_app(self, name: str) -> bool:
        options = self._setup.tools.options_of(name)
        return bool(options.when) or callable(options.confirm)

    def check(self, call: ToolCall, args: dict[str, Any], *, is_approved: bool) -> None:
        """Inside a call, on fresh data. Raises `Forbidden` or ``ApprovalRequired``."""
        if self.needs_approval(call, args, is_approved=is_approved):
            self.hold(call.id)
            raise ApprovalRequired

    def needs_approval(self, call: ToolCall, args: dict[str, Any], *, is_approved: bool) -> bool:
        """`check`, for a call that may yet fail its preview."""
        lease, tools = self._lease, self._setup.tools
        if not _allows(lease, self._setup, call.name):
            raise Forbidden
        if is_approved:
            return False
        if call.name in tools.confirm:
            return True
        if not callable(confirm := tools.options_of(call.name).confirm):
            return False
        return self.is_twin(call) or bool(lease.settled(confirm(lease.row, **args), "confirm"))

    async def consult(self, call: ToolCall, args: dict[str, Any], *, is_approved: bool) -> None:
        """`check`, in a transaction of its own."""

        def objection() -> Exception | None:
            try:
                self.check(call, args, is_approved=is_approved)
            except (Forbidden, ApprovalRequired) as raised:
                return raised
            return None

        if self.asks_the_app(call.name) and (raised := await self._lease.consult(objection)):
            raise raised


def _allows(lease: Lease, setup: Setup, name: str) -> bool:
    when = setup.tools.options_of(name).when
    return when is None or bool(lease.settled(when(lease.row), "when"))
