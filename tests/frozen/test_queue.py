"""Prompts that an earlier release queued are still answered."""

import shutil
from pathlib import Path

from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session

from sa_agent.testing import use_model
from tests.support.apps import StrictModel
from tests.support.queues import echo, prompts, texts

from .models_queue import Ticket


def test_what_waited_had_started_and_had_failed(tmp_path):
    sample = shutil.copy(Path(__file__).with_name("queue.sqlite"), tmp_path)
    engine = create_engine(f"sqlite:///{sample}")
    with Session(engine) as session, use_model(Ticket, StrictModel(default=echo)):
        [ticket] = session.scalars(select(Ticket).where(Ticket.agent.due, Ticket.agent.failed))
        assert [prompts(ticket, status) for status in ("failed", "started", "waiting")] == [
            ["Failed"],
            ["Started"],
            ["Waits", "A timer"],
        ]
        assert (
            ticket.agent.later("Waits", key="k", actor=7, name="Ana", attachments=b"a,b").actor == 7
        )
        assert texts(ticket.agent.work()) == ["re: Started", "re: Waits"]
        prompt = ticket.agent.messages(files=True)[-2]
        assert (prompt.name, prompt.metadata, prompt.attachments[0].data) == (
            "Ana",
            {"a": 1},
            b"a,b",
        )
        assert prompts(ticket) == ["A timer"]
    engine.dispose()
