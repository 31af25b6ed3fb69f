"""The operations that run a model. Each checks its arguments, and is a start of `turn`."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from ..config import Commit, PromptOptions, TurnOptions, checked_options
from ..core.bridge import Bridge
from ..core.lease import Lease
from ..core.protocols import Backend
from ..errors import InputError
from ..state.approval import Decision
from ..state.deferred import Resolution
from ..state.encoding import checked_actor, checked_json, checked_text, digest, now
from ..state.entry import Entry, checked_annotation
from ..state.message import Summary
from ..state.query import checked_seq, count
from ..state.reply import Reply
from ..state.rewording import reworded
from ..turn import decisions, replacing, start
from ..turn.attendant import Attendant

if TYPE_CHECKING:
    from ..turn.turn import Turn

_NO_RESULT: Any = object()

_imported = False


async def import_pydantic_ai() -> None:
    """It takes seconds, so it waits for the first call and stays off the event loop."""
    global _imported
    if not _imported:
        await asyncio.to_thread(importlib.import_module, "..turn.turn", __package__)
        _imported = True


class Turns:
    """Made for one call, with the bridge that suits its caller. A stream wants ``events``."""

    def __init__(self, backend: Backend, bridge: Bridge, *, events: bool = False) -> None:
        self._backend = backend
        self._spec = backend.spec
        self._bridge = bridge
        self._events = events

    async def talk(
        self, prompt: str, *, schema: Any = None, **options: Unpack[PromptOptions]
    ) -> Reply[Any]:
        """Take a turn."""
        given = _checked(options, schema, PromptOptions)
        entry, key = await checked_prompt(prompt, given), checked_key(given)
        return await self._take(partial(start.with_prompt, entry, key), given, key is not None)

    async def resume(
        self, *, schema: Any = None, **options: Unpack[TurnOptions]
    ) -> Reply[Any] | None:
        """Continue an unfinished turn without repeating its finished steps. None if none is."""
        return await (await self._turn(_checked(options, schema))).take(start.resume)

    async def approve(
        self,
        id: str,
        *,
        by: str | None = None,
        args: Mapping[str, Any] | None = None,
        schema: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Reply[Any]:
        """Run a pending call, once however often it is approved, and continue its turn.

        ``args`` take the place of those of the model's arguments that they name.
        """
        if not isinstance(args, Mapping | None):
            raise InputError(f"args must be a dict, not {type(args).__name__}.")
        edits = checked_json(dict(args), "args") if args else None
        return await self._decide(id, "approved", by, None, edits, _checked(options, schema))

    async def deny(
        self,
        id: str,
        reason: str | None = None,
        *,
        by: str | None = None,
        schema: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Reply[Any]:
        """Continue a turn without its pending call. The model is told ``reason``."""
        return await self._decide(id, "denied", by, reason, None, _checked(options, schema))

    async def resolve(
        self,
        id: str,
        result: Any = _NO_RESULT,
        *,
        error: str | None = None,
        schema: Any = None,
        **options: Unpack[TurnOptions],
    ) -> Reply[Any]:
        """Give a deferred call its result, or an ``error`` for the model, and continue its turn."""
        if error is None and result is _NO_RESULT:
            raise InputError("resolve() needs a result, which may be None, or error=.")
        result = None if result is _NO_RESULT else result
        if error is not None and result is not None:
            raise InputError("resolve() takes a result or error=, not both.")
        resolution = Resolution(
            checked_json(result, "The result"),
            None if error is None else checked_text(error, "error"),
        )
        begin = partial(decisions.with_result, checked_text(id, "The call's id"), resolution)
        return await self._take(begin, _checked(options, schema))

    async def regenerate(
        self, seq: int | None = None, *, schema: Any = None, **options: Unpack[TurnOptions]
    ) -> Reply[Any]:
        """Answer the last prompt anew, from the results that are stored.

        With the ``seq`` of that prompt or its answer, refuse if the conversation has moved on.
        """
        begin = partial(replacing.regenerate, None if seq is None else checked_seq(seq))
        return await self._take(begin, _checked(options, schema))

    async def edit(
        self, seq: int, text: str, *, schema: Any = None, **options: Unpack[PromptOptions]
    ) -> Reply[Any]:
        """Replace a prompt and all after it with a new turn.

        The prompt keeps its actor, name, metadata and attachments, unless others are given.
        """
        given = _checked(options, schema, PromptOptions)
        seq, new = checked_seq(seq), await checked_prompt(text, given)

        def reword(old: Entry) -> Entry:
            content = new if "attachments" in given else reworded(old, new.text)
            name, metadata = (getattr(new if n in given else old, n) for n in ("name", "metadata"))
            actor = new.actor if "actor" in options else old.actor  # None is nobody
            return replace(content, name=name, metadata=metadata).asked_by(actor)

        key = checked_key(given)
        return await self._take(partial(replacing.edit, seq, reword, key), given, key is not None)

    async def compact(
        self, *, keep: int = 0, actor: Any = None, **options: Unpack[TurnOptions]
    ) -> Summary | None:
        """Fold all but the latest ``keep`` messages into the summary. None are deleted."""
        turn = await self._turn(checked_options(options, TurnOptions))
        return await turn.compact(count(keep, "keep") or 0, checked_actor(actor))

    async def _decide(
        self,
        id: str,
        status: Literal["approved", "denied"],
        by: str | None,
        reason: str | None,
        args: dict[str, Any] | None,
        options: Mapping[str, Any],
    ) -> Reply[Any]:
        by = checked_text(by, "by") if by else None
        reason = checked_text(reason, "reason") if reason else None
        id = checked_text(id, "The approval's id")
        decision = Decision(status, now(), by, reason, args)
        return await self._take(partial(decisions.with_decision, id, decision), options)

    async def _take(
        self, begin: start.Start, options: Mapping[str, Any], repeatable: bool = True
    ) -> Reply[Any]:
        reply = await (await self._turn(options)).take(begin, repeatable=repeatable)
        assert reply is not None
        return reply

    async def _turn(self, options: Mapping[str, Any]) -> Turn:
        lease = self._lease(options.get("commit"), options.get("wait"))
        await import_pydantic_ai()
        from ..turn.turn import Turn

        return Turn(lease, options, self._attendant(lease) or Attendant(), events=self._events)

    def _attendant(self, lease: Lease) -> Attendant | None:
        if not self._spec.config.queue:
            return None
        from ..queue.attendant import QueueAttendant
        from ..queue.protocols import queue_of

        queue = queue_of(lease.repository)  # a row in no session has none yet
        return QueueAttendant(lease, queue) if queue else None

    def _lease(self, commit: Commit | None = None, wait: float | None = None) -> Lease:
        checked_options({"commit": commit, "wait": wait}, TurnOptions)
        return Lease(self._backend, self._bridge, commit, wait)


def _checked(options: Mapping[str, Any], schema: Any, kind: type = TurnOptions) -> dict[str, Any]:
    return checked_options({**options, "schema": schema}, kind)


def checked_key(given: Mapping[str, Any]) -> str | None:
    return digest(checked_text(given["key"], "key")) if "key" in given else None


async def checked_prompt(text: str, given: Mapping[str, Any]) -> Entry:
    entry = Entry("user", checked_text(text, "The prompt"))
    name = checked_text(given["name"], "name") if "name" in given else None
    actor, metadata = checked_actor(given.get("actor")), checked_annotation(given.get("metadata"))
    if "attachments" in given:
        await import_pydantic_ai()
        from ..turn.prompt import with_attachments

        entry = await asyncio.to_thread(with_attachments, entry.text, given["attachments"])
    return replace(entry, name=name, metadata=metadata).asked_by(actor)
