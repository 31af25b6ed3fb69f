"""All that a browser is told of a failure. No error's own words reach it."""

from __future__ import annotations

import logging

from starlette.exceptions import HTTPException

from ..errors import Busy
from ..sql.dialects.base import OUTAGES, RowMissing

log = logging.getLogger("sa_agent")

NO_CHAT = "There is no such chat."
MOVED_ON = "The conversation has changed. Reload it and try again."
NOT_WAITING = "That is no longer waiting for an answer. Reload the conversation."
FAILED = "The reply failed. Your message is saved, so you can try again."
DELAYED = "The reply is delayed. Your message is saved, and will be answered."
RESTARTED = "The reply was written again. Reload the conversation."
NOT_REPLACED = "The new reply was not finished, so the conversation is as it was. Reload it."
CALL_FAILED = "The tool call failed."
NOT_RUN = "The tool call was not run."
UNKNOWN = "The outcome of the tool call is not known."
EXPIRED = "The request for approval expired."


def as_refusal(error: Exception, label: str) -> HTTPException:
    """Logs the error, if it is not the client's doing."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, RowMissing) or isinstance(error.__context__, RowMissing):
        return HTTPException(404, NO_CHAT)
    if isinstance(error, Busy):
        return HTTPException(409, "Another reply is being written. Try again when it has ended.")
    log.error("A chat request for %s failed.", label, exc_info=error)
    if isinstance(error, (*OUTAGES, ConnectionError)):
        return HTTPException(503, "The chat is not available. Try again.", {"Retry-After": "5"})
    return HTTPException(500, "Something went wrong. Try again.")
