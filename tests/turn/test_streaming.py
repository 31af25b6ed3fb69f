import asyncio
import gc
import signal
import threading

import anyio
import pytest
from pydantic_ai import ThinkingPart
from sqlalchemy import select

from sa_agent import Cancelled
from sa_agent.testing import call
from tests.support.providers import Answer

pytestmark = pytest.mark.core


def test_events_tell_the_turn_in_order(app):
    ticket = app.ticket([ThinkingPart("hmm"), "One moment", call("close"), call("refund", cents=5)])
    events = list(ticket.agent.stream("Go"))
    assert [event.type for event in events] == [
        *("reasoning", "text", "text", "tool_call", "tool_call"),
        *("tool_result", "approval_needed", "done"),
    ]
    thought, one, moment, close, _, result, needed, done = events
    assert (thought.text, one.text + moment.text) == ("hmm", "One moment")
    assert (close.call.name, result.message.text) == ("close", "closed")
    assert done.reply.pending == [needed.approval] == ticket.agent.pending()


def test_a_consumer_that_leaves_keeps_the_partial_reply_and_frees_the_row(app):
    ticket = app.ticket("one two three four")
    events = ticket.agent.stream("Count")
    assert next(events).text + next(events).text == "one two"
    events.close()

    prompt, partial = app.load().agent.messages()
    assert (prompt.text, partial.text, partial.metadata) == (
        "Count",
        "one two",
        {"interrupted": True},
    )
    assert ticket.agent.usage() == partial.usage
    assert partial.usage.output_tokens > 0
    assert app.load().ask("Go on", wait=0) == "ok"
    assert app.sent == ["Count", "one two", "Go on"]


def test_leaving_at_a_tool_call_leaves_the_turn_to_resume(app):
    ticket = app.ticket(call("pay", cents=5), "Paid")
    for event in ticket.agent.stream("Pay"):
        assert event.type == "tool_call"
        break
    assert app.paid() == []
    assert (app.load().agent.resume(wait=0).text, app.paid()) == ("Paid", [5])


async def texts(app):
    async with app.AsyncSession() as session:
        ticket = await session.get(app.Ticket, 1)
        await ticket.aask("Next", wait=10)
        return [message.text for message in await ticket.agent.aio.messages()]


async def test_an_async_consumer_may_use_the_session_and_break_out(async_app, limits):
    limits(heartbeat=0.02)  # renewals fall due meanwhile
    app = async_app
    await app.aticket("one two three four")
    async with app.AsyncSession() as session:
        ticket = await session.get(app.Ticket, 1)
        async for event in ticket.agent.aio.stream("Count"):
            for _ in range(20):
                await session.scalar(select(app.Ticket.id))
                await asyncio.sleep(0.004)
            if event.text == " two":
                break
    gc.collect()
    assert await texts(app) == ["Count", "one two", "Next", "ok"]


async def test_a_browser_that_disconnects_keeps_the_partial_reply(async_app, provider_server):
    app = async_app
    provider_server.script(Answer("word " * 200, chunk_delay=0.02), "ok")
    await app.aticket(model=provider_server.model("anthropic"))
    async with app.AsyncSession() as session:
        ticket = await session.get(app.Ticket, 1)
        with anyio.CancelScope() as request:  # as Starlette cancels a response
            async for _ in ticket.agent.aio.stream("Talk"):
                request.cancel()
        assert (await ticket.agent.aio.usage()).input_tokens > 0
    prompt, partial, *_ = await texts(app)
    assert (prompt, partial[:2], len(partial) < 500) == ("Talk", "wo", True)


async def test_a_consumer_cancelled_between_events_frees_the_row_at_once(async_app):
    """FastAPI cancels a response's task, and leaves its generator to the garbage collector."""
    app, sending = async_app, asyncio.Event()
    await app.aticket("one two three")

    async def respond(events):
        async for _ in events:
            sending.set()
            await asyncio.Future()

    async with app.AsyncSession() as session:
        events = (await session.get(app.Ticket, 1)).agent.aio.stream("Count")
        response = asyncio.create_task(respond(events))
        await sending.wait()
        response.cancel()
    assert await texts(app) == ["Count", "one", "Next", "ok"]
    with pytest.raises(Cancelled):
        await anext(events)


async def test_each_event_may_be_awaited_by_a_task_of_its_own(async_app):
    app = async_app
    await app.aticket("one two")
    async with app.AsyncSession() as session:
        events = (await session.get(app.Ticket, 1)).agent.aio.stream("Count")
        while await asyncio.ensure_future(anext(events, None)):
            pass
    assert await texts(app) == ["Count", "one two", "Next", "ok"]


def test_a_stream_left_open_does_not_hang_the_loops_shutdown(make_app):
    app = make_app("aiosqlite-column")
    kept = []

    async def main():
        await app.aticket("one two three")
        async with app.AsyncSession() as session:
            kept.append((await session.get(app.Ticket, 1)).agent.aio.stream("Count"))
            await anext(kept[0])

    def elsewhere():
        asyncio.run(main())

    thread = threading.Thread(target=elsewhere, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive()
    assert app.run(app.texts) == ["Count", "one"]


async def test_a_timeout_frees_the_row_and_leaves_the_turn_to_resume(async_app):
    app, asked = async_app, asyncio.Event()

    async def slow(request):
        asked.set()
        await asyncio.sleep(60)

    await app.aticket(slow, "At last")
    async with app.AsyncSession() as session:
        ticket = await session.get(app.Ticket, 1)
        turn = asyncio.create_task(ticket.aask("Hello"))
        await asked.wait()
        turn.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn
        assert (await ticket.agent.aio.resume(wait=0)).text == "At last"


def test_ctrl_c_keeps_the_partial_reply(sync_app):
    def show(piece):
        if piece == " two":
            signal.raise_signal(signal.SIGINT)

    ticket = sync_app.ticket("one two three")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ticket.ask("Count", stream=show)
    finally:
        signal.signal(signal.SIGINT, previous)
    sync_app.load().ask("Go on", wait=0)
    assert sync_app.sent == ["Count", "one two", "Go on"]


def test_cancel_from_another_session_stops_the_stream(sync_app, provider_server, limits):
    limits(heartbeat=0.2)
    app = sync_app
    provider_server.script(Answer("word " * 2000, chunk_delay=0.02), "ok")
    ticket = app.ticket(model=provider_server.model("openai-chat"), lease=600)
    events = ticket.agent.stream("Talk")
    next(events)
    assert app.load().agent.cancel() is True
    with pytest.raises(Cancelled):
        list(events)
    assert 0 < len(app.texts()[1]) < 9000
    assert (ticket.agent.cancel(), ticket.agent.resume()) == (False, None)
    assert app.load().ask("Next", wait=0) == "ok"


def test_cancel_stops_a_turn_before_its_next_tool(sync_app):
    app = sync_app

    async def cancel_then_call(request):
        await asyncio.to_thread(lambda: app.load().agent.cancel())
        return call("pay", cents=5)

    with pytest.raises(Cancelled):
        app.ticket(cancel_then_call).ask("Pay")
    assert app.paid() == []


def test_cancel_closes_an_abandoned_turn(app):
    ticket = app.ticket(RuntimeError("down"))
    with pytest.raises(RuntimeError):
        ticket.ask("Hello")
    assert ticket.agent.cancel() is True
    assert app.ids_where(app.Ticket.agent.unfinished) == []
