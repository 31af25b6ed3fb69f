"""Callers of one process that wait for the same row."""

import asyncio

import pytest
from sqlalchemy import event

from sa_agent import Busy

CALLERS = 20


class Crowd:
    """Its first turn lasts until the model may `answer`."""

    def __init__(self, app):
        self.app, self.answer, self.statements = app, asyncio.Event(), []
        self._asked, self._turned_away = asyncio.Event(), {}
        event.listen(app.engine, "before_cursor_execute", lambda *a: self.statements.append(a[2]))

    async def hold(self):
        async def slow(request):
            self._asked.set()
            await self.answer.wait()
            return "ok"

        await self.app.aticket(slow)
        holder = await self.join("holder")
        await self._asked.wait()
        return holder

    async def join(self, prompt, **options):
        """Returns once the caller has made its first try."""
        tried = asyncio.Event()

        async def ask():
            async with self.app.AsyncSession() as session:
                ticket = await session.get(self.app.Ticket, 1)
                event.listen(session.sync_session, "after_commit", lambda _: tried.set())
                return await ticket.aask(prompt, **options)

        task = asyncio.create_task(ask())
        await tried.wait()
        return task


@pytest.fixture
def crowd(make_app, limits):
    limits(trust_in_line=600.0)  # so only a wake-up gets a caller its turn
    return Crowd(make_app("asyncpg-table", pool_size=2, max_overflow=0))


@pytest.fixture
def crowded_app(crowd):
    return crowd.app


async def test_only_the_first_keeps_asking_and_each_gets_its_turn(crowded_app, crowd):
    holder = await crowd.hold()
    callers = [await crowd.join(f"q{n}", wait=120) for n in range(CALLERS)]
    crowd.statements.clear()
    crowd.answer.set()
    assert await asyncio.wait_for(asyncio.gather(holder, *callers), 60) == ["ok"] * (CALLERS + 1)
    prompts = [request.prompt for request in crowded_app.model.requests]
    assert prompts == ["holder", *(f"q{n}" for n in range(CALLERS))]
    assert len(crowd.statements) < 6 * CALLERS


@pytest.mark.parametrize("leaves", ["cancelled", "out of patience"])
async def test_a_first_that_leaves_does_not_strand_the_rest(crowded_app, crowd, leaves):
    holder = await crowd.hold()
    first = await crowd.join("first", wait=120 if leaves == "cancelled" else 0.2)
    second = await crowd.join("second", wait=120)
    if leaves == "cancelled":
        first.cancel()
    with pytest.raises((asyncio.CancelledError, Busy)):
        await first
    holder.cancel()
    assert await asyncio.wait_for(second, 60) == "ok"


async def test_a_crowd_that_comes_at_once_joins_no_transaction(crowded_app):
    """A lock that loses a race can look like a write of the caller's."""
    app = crowded_app
    await app.aticket(window=2)

    async def ask(prompt):
        async with app.AsyncSession() as session:
            await (await session.get(app.Ticket, 1)).aask(prompt, wait=120)
            return session.in_transaction()

    assert not any(await asyncio.gather(*(ask(f"q{n}") for n in range(2 * CALLERS))))
