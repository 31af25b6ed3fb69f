"""What tests of the queue share."""

import asyncio
import time

from pydantic_ai.exceptions import ModelHTTPError, ModelRateLimitError, ModelRequestRejectedError
from pydantic_ai.models.function import FunctionModel


def echo(request):
    return f"re: {request.prompt}"


def queue_up(app, *replies, prompts=("First", "Second"), **options):
    ticket = app.ticket(*replies, queue=True, **options)
    app.model.default = echo
    for prompt in prompts:
        ticket.agent.later(prompt, key=prompt)
    return ticket


def rate_limited(retry_after=None):
    return ModelHTTPError.for_category(
        ModelRateLimitError, status_code=429, model_name="m", retry_after=retry_after
    )


def refused(body="temperature is not supported"):
    return ModelHTTPError.for_category(
        ModelRequestRejectedError, status_code=400, model_name="m", body=body
    )


def texts(replies):
    return [reply.text for reply in replies]


def prompts(ticket, status="waiting"):
    return [queued.prompt for queued in ticket.agent.queued(status)]


def due(app):
    return app.ids_where(app.Ticket.agent.due)


def rows(app):
    return [tuple(row) for row in app.sql("SELECT * FROM tickets_agent_queue")]


def time_comes(app, status="turn"):
    """For a retry, or with "waiting" for the timers."""
    past = "'2001-01-01 00:00:00.000000'"
    also = f", due_at = {past}" if status == "waiting" else ""
    app.sql(
        f"UPDATE tickets_agent_queue SET wake_at = {past}{also} "
        f"WHERE status = '{status}' AND wake_at IS NOT NULL"
    )


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def gated_model(*attempts):
    """Streams each list of chunks in turn. At an event, it waits for that; an error it raises."""
    attempts = list(attempts)

    async def stream(messages, info):
        for chunk in attempts.pop(0):
            if isinstance(chunk, BaseException):
                raise chunk
            if hasattr(chunk, "is_set"):
                async with asyncio.timeout(60):
                    while not chunk.is_set():
                        await asyncio.sleep(0.005)
            else:
                yield chunk

    return FunctionModel(stream_function=stream)
