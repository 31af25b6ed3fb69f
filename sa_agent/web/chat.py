"""One request's row, with who is asking and what the app allows them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

from ..approval import Approval
from ..core.lease import Lease
from ..errors import InputError
from ..queue.protocols import required_queue
from ..state.message import Attachment
from ..state.turn_state import TurnState
from ..turn.approved_calls import WrongArguments
from . import scene
from .exchanges import Exchange
from .options import Options
from .rows import OpenRow
from .scene import Page, Scene

T = TypeVar("T")
Change = Callable[[Lease, TurnState], object]


@dataclass(frozen=True)
class Chat:
    id: str
    #: The path of its messages, under which its files are too.
    path: str
    #: For the log.
    label: str
    row: OpenRow
    actor: Any
    options: Options
    #: The app's, given its request and row already. None is nobody.
    may_approve: Callable[[Approval], Any] | None
    #: Has this process see to the row, if it is one that does.
    wake: Callable[[], None]

    async def read(self, reader: Callable[[Scene], T]) -> T:
        return await scene.read(self.row.lease(), self.options, reader)

    async def page(self, before: int | None = None) -> Page:
        page = await self.read(partial(Scene.page, before=before))
        await self.mark_permitted(page.exchanges)
        for exchange in page.exchanges:
            if prompt := exchange.prompt:
                prompt.files = [
                    file if file.data else replace(file, url=self.link_to(exchange, at, file))
                    for at, file in enumerate(prompt.files)
                ]
        return page

    def link_to(self, exchange: Exchange, position: int, file: Attachment) -> str:
        return file.url or f"{self.path}/files/{exchange.name}/{position}"

    async def hand_over(self, change: Change, otherwise: str) -> None:
        """Save the start of a turn, and with it that the turn is due. None runs in a request."""
        lease = self.row.lease()

        def save(state: TurnState) -> None:
            change(lease, state)
            if state.document.unfinished:
                required_queue(lease).hand_over()

        try:
            await lease.edit(save)
        except WrongArguments:
            raise HTTPException(422, "The tool does not take these arguments.") from None
        except InputError:
            raise HTTPException(409, otherwise) from None

    async def may_decide(self, approval: Approval) -> bool:
        try:
            return bool(self.may_approve and await self.row.consult(self.may_approve, approval))
        except HTTPException:  # as `authorize` refuses, and no reason to hide the conversation
            return False

    async def mark_permitted(self, exchanges: Iterable[Exchange]) -> None:
        for call in (call for exchange in exchanges for call in exchange.calls):
            call.may_approve = call.approval is not None and await self.may_decide(call.approval)
