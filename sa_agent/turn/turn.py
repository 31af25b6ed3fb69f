"""One turn, from the claim to the release. Importing this module imports Pydantic AI."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import DeferredToolRequests
from pydantic_ai.exceptions import UsageLimitExceeded
from pydantic_core import to_jsonable_python

from ..config import Window
from ..core.actors import Acting
from ..core.lease import Lease, log
from ..core.protocols import Change
from ..errors import AgentError, Cancelled, LeaseLost, is_interruption
from ..events import TextEvent
from ..memory import facts, prompts
from ..memory.protocols import index_of
from ..memory.recall import Recaller, for_prompt
from ..state import model_messages, withholding
from ..state.encoding import dumps, pack, reading
from ..state.entry import Entry, note
from ..state.message import Summary
from ..state.reply import Reply, reply_from
from ..state.turn_state import TurnState, effects_of, has_run
from . import approved_calls, pausing, replacing, summaries, takeover, window
from .attendant import Attendant
from .failures.recovery import Recovery
from .history import History
from .loop import AgentLoop
from .reporter import Reporter, closing_events
from .setup import Setup, set_up
from .spending import Budget
from .start import Outcome, Start


class Turn:
    _setup: Setup
    _history: History

    def __init__(
        self,
        lease: Lease,
        options: Mapping[str, Any],
        attendant: Attendant,
        *,
        events: bool = False,
    ) -> None:
        self._attendant = attendant
        self._spec = lease.spec
        self._lease = lease
        self._options = options
        self._event_loop = asyncio.get_running_loop()
        self._schema = options.get("schema", lease.spec.config.schema)
        stream = options.get("stream", lease.spec.config.stream)
        self._reporter = Reporter(lease.bridge, attendant, stream=stream, events=events)
        self._agent_loop: AgentLoop | None = None
        self._recovery: Recovery | None = None

    async def take(self, start: Start, *, repeatable: bool = True) -> Reply[Any] | None:
        """``repeatable`` is whether the same call again would know this turn, however it ends."""
        with Acting(self._lease.row) as asker:
            reply = await self._reply(partial(self._begin, start, asker), repeatable)
        if reply is None:
            return None
        for event in closing_events(reply):
            await self._reporter.emit(event)
        return reply

    async def _reply(
        self, begin: Change[tuple[Outcome, bool]], repeatable: bool
    ) -> Reply[Any] | None:
        lease, began, is_claimed = self._lease, time.monotonic(), False
        try:
            outcome = await lease.claim(begin)
            if outcome is True:  # there is a turn to run
                is_claimed = True
                self._attendant.began()
                outcome = await lease.keep_alive(self._attendant.beside(self._answer))
                self._reporter.trace("turn ended after %.3f s", time.monotonic() - began)
                await self._embed()
            elif outcome and outcome.text and not (outcome.pending or outcome.deferred):
                await self._reporter.text(TextEvent(outcome.text, seq=outcome.seq))
        except BaseException as error:
            self._reporter.trace("turn stopped by %s", type(error).__name__)
            if is_claimed:
                _note_outcomes(error, lease.state.entries)
            await self._stop(error, repeatable)
            may_repeat_tools = is_claimed and self._setup.has_tools and not repeatable
            if isinstance(error, LeaseLost) and may_repeat_tools:
                await takeover.check_repeatable(lease, error)
            raise
        return outcome or None

    async def compact(self, keep: int, actor: Any) -> Summary | None:
        lease = self._lease

        def begin(state: TurnState) -> tuple[list[Entry], bool]:
            document = state.document
            before = state.begins_at if document.turn else document.seq + 1
            uncovered = window.earlier(lease.repository, document, before, None, "")
            if entries := summaries.all_but(uncovered, Window(messages=keep), ""):
                self._set_up(state)
            return entries, bool(entries)

        with Acting(lease.row, actor):
            try:
                if entries := await lease.claim(begin):
                    await lease.keep_alive(self._fold(entries))
            finally:
                await lease.release(_nothing)  # a summary that failed was paid for
        await self._embed()
        return lease.state.document.summary

    def _begin(self, start: Start, asker: Acting, state: TurnState) -> tuple[Outcome, bool]:
        """The claim's change: gives the `start.Outcome`, and whether to take the lease.

        All that can be checked before the prompt is saved happens here.
        """
        repository, spec, document = self._lease.repository, self._spec, state.document
        told, undecided = document.seq, [r.id for r in document.approvals if not r.decision]
        outcome = start(repository, state, self._schema)
        if outcome is not True:
            return outcome, False
        self._attendant.starts()
        state.settle_expired()
        asker.actor = state.actor
        self._set_up(state)
        approved_calls.check_edits(state, undecided, self._setup.tools, repository.label)
        Budget(self._lease).check_model(self._setup.model)
        document.model = self._setup.model_name
        limit = None if spec.config.compact else spec.window
        model = self._setup.model.model_id
        past = replace(document, summary=state.summary)
        earlier = window.earlier(repository, past, state.begins_at, limit, model)
        self._history = History(self._lease, state, model, earlier)
        if budget := spec.facts:
            known = facts.newest_first(repository, document, prompts.likely_facts(budget.tokens))
            self._history.facts = prompts.facts_block(known, budget.tokens)
        with reading(repository.label):
            self._history.before()
            if len(state.entries) > 1:
                model_messages.to_messages(state.entries)
        self._reporter.begin(repository.label, self._setup.logger, told)
        self._reporter.trace("turn began with %s", document.model)
        return True, True

    def _set_up(self, state: TurnState) -> None:
        self._setup = set_up(self._lease, self._options, state.document.model, self._event_loop)

    async def _fold(self, entries: list[Entry]) -> None:
        await summaries.Summarizer(self._lease, self._setup).fold(entries)

    async def _answer(self) -> Reply[Any]:
        lease = self._lease
        await self._compact_if_due()
        self._history.recalled = await self._recalled()
        loop = self._agent_loop = AgentLoop(lease, self._setup, self._reporter, self._history)
        self._recovery = Recovery(lease, self._setup, loop, self._history)
        output = await self._recovery.to_end()
        if isinstance(output, DeferredToolRequests):
            pause = partial(pausing.pause, lease.repository, self._setup.tools, output)
            awaits_result = bool(output.calls or lease.state.document.deferred)
            if (reply := await lease.save(pause, hold=False, locked=awaits_result)) is None:
                lease.check_cancelled()
            assert reply is not None
            return reply
        return await lease.save(lambda draft: self._finish(draft, output), hold=False)

    async def _recalled(self) -> Entry | None:
        lease, recall = self._lease, self._spec.config.recall
        prompt = next((e.text for e in lease.state.entries if e.role == "user"), None)
        if recall is None or prompt is None or index_of(lease.repository) is None:
            return None
        shown_from = next((entry.seq for entry in self._history.shown), lease.state.begins_at)
        search = for_prompt(recall, prompt, shown_from)
        block = prompts.hits_block(await Recaller(lease).search(search), search, recall.tokens)
        return note(block) if block else None

    async def _embed(self) -> None:
        if self._spec.config.recall:
            await Recaller(self._lease).catch_up()

    async def _compact_if_due(self) -> None:
        lease, rule = self._lease, self._spec.config.compact
        summary, earlier = self._history.summary, self._history.earlier
        if rule and (entries := summaries.due(rule, self._setup.model, summary, earlier)):
            try:
                if lease.state.turn.replacing:  # which changes nothing unless it is answered
                    draft = await summaries.Summarizer(lease, self._setup).draft(summary, entries)
                    return self._history.summarized(draft, saved=False)
                await self._fold(entries)
            except AgentError:
                raise
            except Exception:  # the turn may well succeed without it
                log.warning("The summary of %s failed.", lease.label, exc_info=True)
            self._history.summarized(lease.state.summary, saved=True)

    def _finish(self, state: TurnState, output: Any) -> Reply[Any]:
        replacing.adopt(self._lease.repository, state)
        turn, entries = state.turn, state.entries
        reply = reply_from(entries)
        marks: dict[str, Any] = {"final": 1}
        text = reply.text
        if not isinstance(output, str) or output != text:
            plain = to_jsonable_python(output, fallback=str, inf_nan_mode="null")
            marks["output"] = pack(plain)
            text = plain if isinstance(plain, str) else dumps(plain)
        # A repeat will want this reply, and a follower its output.
        if turn.key or any(entry.key for entry in entries) or self._spec.config.queue:
            last = entries[-1]
            key = last.key or (None if entries[0].key == turn.key else turn.key)
            state.rewrite(replace(last, key=key, marks={**last.marks, **marks}))
        state.close()
        state.document.changes.ended = turn.key
        return replace(reply, text=text, output=output, deferred=state.waiting(turn.seq)[1])

    async def _stop(self, error: BaseException, repeatable: bool) -> None:
        if not self._lease.repository.holding or isinstance(error, LeaseLost):
            await self._lease.release()
            return
        leave = self._leaving(error)

        def change(state: TurnState) -> None:
            leave(state)
            self._attendant.stopped(state, error, repeatable=repeatable)

        await self._lease.release(change)

    def _leaving(self, error: BaseException) -> Change[object]:
        """Leave the turn for ``resume()``, unless it has a partial answer or was told to end."""
        lease, loop = self._lease, self._agent_loop
        if isinstance(error, approved_calls.NotRun):
            return partial(approved_calls.reopen, error)
        ended = isinstance(error, Cancelled | UsageLimitExceeded)
        keeps_text = self._reporter.has_reader and not self._attendant.will_go_on
        is_cut = isinstance(error, Cancelled) or (keeps_text and is_interruption(error))
        # Of a replacement, the old answer beats half a new one.
        if loop and is_cut and not lease.state.turn.replacing:
            ended |= loop.record_partial({} if ended else {"left": 1})
        blocked = bool(loop and loop.was_blocked(error))
        suspicion = self._recovery and self._recovery.suspicion

        def change(state: TurnState) -> None:
            if _has_done_nothing(state):
                state.abandon_replacement()
                return
            for entry in state.since_response():
                if blocked:
                    state.rewrite(withholding.blocked(entry))
                elif suspicion:
                    state.rewrite(withholding.suspected(entry, suspicion))
            state.document.turn = replace(state.turn, refused=blocked or bool(suspicion))
            if isinstance(error, Cancelled):
                state.cancel()
            elif ended:
                state.give_up()

        return change


def _nothing(state: TurnState) -> None:
    """For a save that is only to record what was paid."""


def _has_done_nothing(state: TurnState) -> bool:
    """Whether it is a replacement that has no tool's work for ``resume()`` to go on from."""
    if state.turn.replacing is None:
        return False
    is_running = any(call.id in state.turn.started for call in state.unanswered())
    return not (is_running or effects_of(state.staged))


def _note_outcomes(error: BaseException, entries: list[Entry]) -> None:
    """The error would read as if ``approve()`` or ``resolve()`` had done nothing."""
    for entry in entries:
        if (record := entry.record) and entry.key and has_run(entry):
            with suppress(AttributeError):  # a frozen one
                error.add_note(
                    f"The call of {record['name']} has run, and its result is saved: see "
                    f"outcome({record['id']!r}). Only the reply is missing: call resume()."
                )
