"""What `chat_app` needs of a protocol."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any, Protocol

from starlette.responses import StreamingResponse

from ..state.message import Attachment
from .asks import Ask
from .chat import Chat
from .exchanges import Exchange
from .watching import Wanted


class ChatProtocol(Protocol):
    def parse(self, body: Any) -> Ask:
        """Reads only what is new in it, and raises ``HTTPException`` if that is malformed."""

    def messages(self, exchanges: Sequence[Exchange]) -> list[Any]:
        """As JSON data."""

    def stream(
        self, chat: Chat, wanted: Sequence[Wanted], ask: Ask | None, *, rejoins: bool
    ) -> StreamingResponse:
        """A client that ``rejoins`` may have any part of what is wanted, or none."""


def media_type_of(file: Attachment) -> str:
    return file.media_type or "application/octet-stream"


def encoded(file: Attachment) -> str:
    return base64.b64encode(file.data or b"").decode()
