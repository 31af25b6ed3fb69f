"""An app with a queue, for `sa-agent work` to import. Its model streams for a given time."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai.models.function import FunctionModel
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from benchmarks.workload import WINDOW
from sa_agent import AgentConfig, AgentMixin

CHUNKS_A_SECOND = 50


async def _stream(messages: list[Any], info: Any) -> AsyncIterator[str]:
    """The prompt is a number of seconds, and each chunk is the time at which it was sent."""
    end = time.time() + float(messages[-1].parts[-1].content)
    while True:
        yield f"{time.time():.3f} "
        if (left := end - time.time()) <= 0:
            return
        await asyncio.sleep(min(1 / CHUNKS_A_SECOND, left))


class Base(DeclarativeBase):
    pass


class Ticket(AgentMixin, Base):
    __tablename__ = "queued_tickets"
    __agent__ = AgentConfig(
        model=FunctionModel(stream_function=_stream), history="table", window=WINDOW, queue=True
    )
    id: Mapped[int] = mapped_column(primary_key=True)
