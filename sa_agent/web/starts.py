"""Storing what a request asks for. No turn runs here: each is left for a worker to find."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from starlette.exceptions import HTTPException

from ..api import edits
from ..api.turns import import_pydantic_ai
from ..core.actors import Acting
from ..core.lease import Lease
from ..errors import Busy, Cancelled, InputError
from ..queue import prompts
from ..queue.protocols import required_queue
from ..state.approval import Decision, first_id
from ..state.encoding import dumps, now
from ..state.entry import Entry
from ..state.turn_state import TurnState
from ..turn import approved_calls, decisions, replacing, start
from ..turn.setup import tools_of
from . import problems
from .asks import Ask, Result, Said, Verdict, invalid
from .chat import Chat
from .exchanges import PREFIX, Call, Exchange, name_of, seq_in
from .scene import Scene
from .watching import Wanted

Change = Callable[[Lease, TurnState], object]


async def store(chat: Chat, ask: Ask) -> list[Wanted] | None:
    """Gives the exchanges that the response is to follow. None to rejoin."""
    await import_pydantic_ai()
    wanted = await _answer(chat, ask)
    if ask.regenerates:
        wanted += await _regenerate_late(chat, ask.within)
    elif ask.said:
        wanted += await _prompt(chat, ask.said, is_alone=not wanted)
    if not (wanted or ask.may_rejoin):
        raise HTTPException(409, problems.NOT_WAITING)
    return wanted or None


async def stop(chat: Chat) -> None:
    """As ``cancel()``, but it also stops a prompt that no worker has got to yet."""

    def close(lease: Lease, state: TurnState) -> None:
        queue, turn = required_queue(lease), state.document.turn
        item = None if turn and not turn.paused else queue.first_due()
        if item and item.entry and "ui_id" in item.entry.marks:
            start.with_prompt(item.entry, item.id, lease.repository, state, None)
            queue.remove(item.id, item.status)
        edits.close_unfinished(state)

    for is_last in (False, False, True):  # a worker may take the row between the two
        if await (lease := chat.row.lease()).request_cancel():
            return
        with suppress(*() if is_last else (Busy,)):
            return await lease.edit(partial(close, lease), wait=0)


# Prompts.


async def _prompt(chat: Chat, said: Said, *, is_alone: bool) -> list[Wanted]:
    def read(scene: Scene) -> Exchange | None:
        if (found := scene.named(said.name)) and said.action != "send":
            scene.load_files(found)
        return found

    old = await chat.read(read)
    if old is None:
        if said.action == "edit" or said.id.startswith(PREFIX):
            raise HTTPException(409, problems.MOVED_ON)
        return await _send(chat, said)
    if (prompt := old.prompt) is None or prompt.id != said.id:
        raise HTTPException(409, problems.MOVED_ON)
    if said.action == "send" or (said.run and said.run == prompt.run):
        return await _send(chat, said)
    if not is_alone:  # it only came along with the answers
        return []
    _check_own(chat, prompt.actor)
    if said.action == "regenerate":
        return await _regenerate(chat, old)
    entry = await asyncio.to_thread(said.entry, chat.actor)
    is_same = said.content()[0].strip() == prompt.text.strip() and (
        entry.attachments(with_data=True) == prompt.files
    )
    if is_same and (said.action == "guess" or await chat.read(partial(_is_last, old))):
        return await _regenerate(chat, old)  # which, unlike an edit, runs no tool again
    return await _edit(chat, old, entry)


def _is_last(exchange: Exchange, scene: Scene) -> bool:
    return exchange.is_open or exchange.turn in (None, scene.document.last_turn)


def _check_own(chat: Chat, actor: object) -> None:
    """A new answer would have that one's tools, and an edit would put words in their mouth."""
    if actor is not None and actor != chat.actor:
        raise HTTPException(403, "That message is someone else's.")


async def _send(chat: Chat, said: Said) -> list[Wanted]:
    in_use = HTTPException(409, "Another message has this id.")
    if said.id.startswith(PREFIX):
        raise in_use
    entry = await asyncio.to_thread(said.entry, chat.actor)
    try:
        await prompts.later(chat.row.lease(), entry, said.name, prompts.When())
    except Cancelled:
        raise HTTPException(409, problems.MOVED_ON) from None
    except InputError:
        if await chat.read(lambda scene: scene.named(said.name)):
            raise in_use from None
        if len(await prompts.queued(chat.row.lease(), "waiting")) >= prompts.MOST_WAITING - 1:
            raise HTTPException(429, "Too many messages are waiting. Try again later.") from None
        raise HTTPException(413, "The message is too large.") from None
    return [Wanted(said.name)]


async def _regenerate(chat: Chat, old: Exchange) -> list[Wanted]:
    if old.is_live or await prompts.requeue(chat.row.lease(), old.name):
        return [Wanted(old.name)]
    first = 0

    def change(lease: Lease, state: TurnState) -> None:
        nonlocal first
        replacing.regenerate(old.turn, lease.repository, state, None)
        first = state.turn.replacing.first if state.turn.replacing else 0

    await _hand_over(chat, change, problems.MOVED_ON)
    return [Wanted(old.name, replaced_from=first)]


async def _regenerate_late(chat: Chat, name: str | None) -> list[Wanted]:
    def read(scene: Scene) -> tuple[Exchange | None, object]:
        turn = scene.document.turn.seq if scene.document.turn else scene.document.last_turn
        return scene.around(turn), scene.actor_at(turn)

    last, actor = await chat.read(read)
    if last is None or last.prompt or name not in (None, last.name):
        raise HTTPException(409, problems.MOVED_ON)
    _check_own(chat, actor)
    return await _regenerate(chat, last)


async def _edit(chat: Chat, old: Exchange, entry: Entry) -> list[Wanted]:
    if old.turn is None:
        raise HTTPException(409, "That message is still waiting. Edit it once it is answered.")
    # A prompt that had no key of ours is known by its `seq`, and its client still calls it so.
    name, seq, first = old.name.rjust(32, "0"), old.turn, 0

    def change(lease: Lease, state: TurnState) -> None:
        nonlocal first
        replacing.edit(seq, lambda _: entry, name, lease.repository, state, None)
        first = state.document.turn.seq if state.document.turn else 0

    await _hand_over(chat, change, problems.MOVED_ON)
    return [Wanted(name, replaced_from=first)]


# Approvals and results.


async def _answer(chat: Chat, ask: Ask) -> list[Wanted]:
    if not (ask.verdicts or ask.results):
        return []
    found = await chat.read(lambda scene: _calls_of(scene, ask))
    changes, wanted = list[Change](), dict[str, Wanted]()
    for answer, exchange, call in found:
        if isinstance(answer, Result):
            change = _resolve(answer, call)
        else:
            change = await _decide(chat, answer, call, goes_on=ask.said is not None)
        if (
            change
            or not ask.may_rejoin
            or (isinstance(answer, Verdict) and call.approved is not None)
        ):
            known = max(seq_in(call.id) or 0, wanted.get(exchange.name, Wanted("")).known)
            wanted[exchange.name] = Wanted(exchange.name, known)
        changes += [change] if change else []
    for answer, exchange, call in found:  # a repeated request is owed the late reply too
        id = call.approval_id if isinstance(answer, Verdict) else call.deferred_id
        if id and call.is_late and exchange.name in wanted:
            wanted.setdefault(first_id(id), Wanted(first_id(id), is_sure=False))

    def change_all(lease: Lease, state: TurnState) -> None:
        for change in changes:
            known = state.document.seq
            change(lease, state)
            if turn := state.document.turn:
                name = name_of(state.entries[0]) if state.entries else turn.approval or ""
                wanted.setdefault(name, Wanted(name, known, is_sure=False))

    if changes:
        await _hand_over(chat, change_all, problems.NOT_WAITING)
    return [*wanted.values()]


def _calls_of(scene: Scene, ask: Ask) -> list[tuple[Verdict | Result, Exchange, Call]]:
    """Each call is the stored one: the client names it, and says nothing else of it."""
    within = scene.named(ask.within) if ask.within else None
    found: list[tuple[Verdict | Result, Exchange, Call]] = []
    for verdict in ask.verdicts:
        id = first_id(verdict.approval_id)
        exchange = within or (scene.with_approval(id) if id.isascii() and id.isalnum() else None)
        calls = exchange.calls if exchange else []
        call = next((c for c in reversed(calls) if first_id(c.approval_id or "") == id), None)
        if exchange and call:
            found.append((verdict, exchange, call))
        elif verdict.approved is not None:
            raise HTTPException(409, problems.NOT_WAITING)
    for result in ask.results:
        exchange = within or scene.around(seq_in(result.call_id) or 0)
        calls = exchange.calls if exchange else []
        if exchange and (call := next((c for c in calls if c.id == result.call_id), None)):
            found.append((result, exchange, call))
        elif not (ask.said or ask.verdicts):
            raise HTTPException(409, problems.NOT_WAITING)
    return found


def _resolve(result: Result, call: Call) -> Change | None:
    """None if the call has ended. A client sends its old results along with each new one."""
    if call.has_ended:
        return None
    if call.state != "client" or (id := call.deferred_id) is None:
        raise HTTPException(403, "That tool call is not the browser's to answer.")
    resolution = result.resolution
    return lambda lease, state: decisions.with_result(id, resolution, lease.repository, state, None)


async def _decide(chat: Chat, verdict: Verdict, call: Call, *, goes_on: bool) -> Change | None:
    """None if there is nothing to decide. To dismiss is to deny, unless the chat ``goes_on``."""
    approval = call.approval
    if verdict.approved is None and (goes_on or not (approval and await chat.may_decide(approval))):
        return None
    if approval is None or approval.id != verdict.approval_id:
        if approval is None and call.approved == verdict.approved:
            return None
        raise HTTPException(409, problems.NOT_WAITING)
    args = verdict.args if verdict.approved else None
    edited = [replace(approval, args=approval.args | args)] if args else []
    for each in [approval, *edited]:
        if not await chat.may_decide(each):
            raise HTTPException(403, "You may not decide this approval.")
    by = chat.actor if isinstance(chat.actor, str | None) else dumps(chat.actor)
    status: Literal["approved", "denied"] = "approved" if verdict.approved else "denied"
    decision = Decision(status, now(), by or None, verdict.reason or None, args or None)

    def change(lease: Lease, state: TurnState) -> None:
        decisions.with_decision(approval.id, decision, lease.repository, state, None)
        if args and state.document.turn:
            with Acting(lease.row, state.actor):
                tools = tools_of(lease)
            approved_calls.check_edits(state, [first_id(approval.id)], tools, lease.label)

    return change


async def _hand_over(chat: Chat, change: Change, otherwise: str) -> None:
    """Save the start of a turn, and with it that the turn is due."""
    lease = chat.row.lease()

    def save(state: TurnState) -> None:
        change(lease, state)
        if state.document.unfinished:
            required_queue(lease).hand_over()

    try:
        await lease.edit(save)
    except approved_calls.WrongArguments:
        raise invalid("The tool does not take these arguments.") from None
    except (InputError, Cancelled):
        raise HTTPException(409, otherwise) from None
