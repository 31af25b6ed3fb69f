"""Storing a request's decisions, and the results of the browser's tools."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

from starlette.exceptions import HTTPException

from ..core.actors import Acting
from ..core.lease import Lease
from ..state.approval import Decision, first_id
from ..state.encoding import dumps, now
from ..state.turn_state import TurnState
from ..turn import approved_calls, decisions
from ..turn.setup import tools_of
from . import problems
from .asks import Ask, Result, Verdict
from .chat import Change, Chat
from .exchanges import Call, Exchange, name_of, seq_in
from .scene import Scene
from .watching import Wanted


class _Answer(NamedTuple):
    """The call is the stored one: the client names it, and says nothing else of it."""

    given: Verdict | Result
    exchange: Exchange
    call: Call


async def store(chat: Chat, ask: Ask) -> list[Wanted]:
    """Gives the exchanges that the response is to follow."""
    if not (ask.verdicts or ask.results):
        return []
    answers, changes = list[_Answer](), list[Change]()
    for answer in await chat.read(lambda scene: _find(scene, ask)):
        given, _, call = answer
        if isinstance(given, Result):
            change, is_repeat = _resolve(given, call), not ask.may_rejoin
            changes += [change] if change else []
        else:
            change = await _decide(chat, given, call, goes_on=ask.said is not None)
            is_repeat = given.approved is not None
            # Of several that come late, the one that is saved last runs first.
            changes = [change, *changes] if change else changes
        answers += [answer] if change or is_repeat else []
    wanted = _to_follow(answers)

    def change_all(lease: Lease, state: TurnState) -> None:
        for change in changes:
            known = state.document.seq
            change(lease, state)
            if turn := state.document.turn:  # which may be a later one that repeated the call
                name = name_of(state.entries[0]) if state.entries else turn.approval or ""
                wanted.setdefault(name, Wanted(name, known, is_sure=False))

    if changes:
        await chat.hand_over(change_all, problems.NOT_WAITING)
    return [*wanted.values()]


def _to_follow(answers: list[_Answer]) -> dict[str, Wanted]:
    """Their exchanges, and then the turns that their outcomes get if they come late."""
    wanted, answered = dict[str, Wanted](), frozenset(answer.call.id for answer in answers)
    for _, exchange, call in sorted(answers, key=lambda answer: seq_in(answer.call.id) or 0):
        wanted[exchange.name] = Wanted(exchange.name, seq_in(call.id) or 0, answered)
    for _, _, call in answers:
        if id := call.deferred_id or first_id(call.approval_id or ""):
            wanted[id] = Wanted(id, is_sure=False)
    return wanted


def _find(scene: Scene, ask: Ask) -> list[_Answer]:
    not_waiting = HTTPException(409, problems.NOT_WAITING)
    within = scene.named(ask.within) if ask.within else None
    if ask.within and within is None:
        raise not_waiting
    found = []
    for verdict in ask.verdicts:
        id = first_id(verdict.approval_id)
        exchange = within or (scene.with_approval(id) if id.isascii() and id.isalnum() else None)
        calls = exchange.calls if exchange else []
        call = next((c for c in reversed(calls) if first_id(c.approval_id or "") == id), None)
        if exchange and call:
            found.append(_Answer(verdict, exchange, call))
        elif verdict.approved is not None:
            raise not_waiting
    for result in ask.results:  # old ones come too, whose calls may have been pruned
        exchange = within or scene.around(seq_in(result.call_id) or 0)
        calls = exchange.calls if exchange else []
        if exchange and (call := next((c for c in calls if c.id == result.call_id), None)):
            found.append(_Answer(result, exchange, call))
    if not (found or ask.said or ask.verdicts):
        raise not_waiting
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
    decision = Decision(status, now(), by or None, verdict.reason, args or None)

    def change(lease: Lease, state: TurnState) -> None:
        decisions.with_decision(approval.id, decision, lease.repository, state, None)
        if args and state.document.turn:
            with Acting(lease.row, state.actor):
                tools = tools_of(lease)
            approved_calls.check_edits(state, [first_id(approval.id)], tools, lease.label)

    return change
