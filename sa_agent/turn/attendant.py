"""How those who are not a turn's caller keep up with it: a queue, its followers, a job."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..core.bridge import Work
from ..events import ReasoningEvent, TextEvent
from ..state.turn_state import TurnState

T = TypeVar("T")


class Attendant:
    """This one does nothing."""

    #: Whether to stream each response, even if the caller does not.
    wants_text = False
    #: Whether an interrupted turn is sure to be continued, so that half an answer is of no use.
    will_go_on = False

    def starts(self) -> None:
        """In the claim's change, once there is a turn to run."""

    def began(self) -> None:
        """The claim has been saved."""

    async def beside(self, work: Callable[[], Work[T]]) -> T:
        """Run the rest of the turn."""
        return await work()

    def response_begins(self, seq: int) -> None:
        """Whatever was heard before is stored by now, or discarded."""

    def hear(self, event: TextEvent | ReasoningEvent) -> None: ...

    def stopped(self, state: TurnState, error: BaseException, *, repeatable: bool) -> None:
        """The end of the change that frees the row after an error."""
