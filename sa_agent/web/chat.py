"""One request's row, with who is asking and what the app allows them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from starlette.exceptions import HTTPException

from ..approval import Approval
from . import scene
from .exchanges import Exchange
from .options import Options
from .rows import OpenRow
from .scene import Page, Scene

T = TypeVar("T")


@dataclass(frozen=True)
class Chat:
    id: str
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
        return page

    async def may_decide(self, approval: Approval) -> bool:
        try:
            return bool(self.may_approve and await self.row.consult(self.may_approve, approval))
        except HTTPException:  # as `authorize` refuses, and no reason to hide the conversation
            return False

    async def mark_permitted(self, exchanges: Iterable[Exchange]) -> None:
        for call in (call for exchange in exchanges for call in exchange.calls):
            call.may_approve = call.approval is not None and await self.may_decide(call.approval)
