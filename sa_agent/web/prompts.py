"""Storing a request's prompt: as a new one, as an edit, or to be answered again."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from starlette.exceptions import HTTPException

from ..core.lease import Lease
from ..errors import Cancelled, InputError
from ..queue import prompts
from ..state.entry import Entry
from ..state.message import Attachment
from ..state.query import Query
from ..state.turn_state import TurnState
from ..turn import replacing
from . import problems
from .asks import Said
from .chat import Chat
from .exchanges import PREFIX, Exchange, Prompt
from .scene import Scene
from .watching import Wanted


async def store(chat: Chat, said: Said, *, is_alone: bool) -> list[Wanted]:
    """Gives the exchange that the response is to follow. It ``is_alone`` if no answers came too."""

    def read(scene: Scene) -> tuple[Exchange | None, list[Attachment], bool]:
        old = scene.named(said.name)
        return old, scene.files_of(old) if old else [], old is not None and scene.is_last(old)

    moved_on = HTTPException(409, problems.MOVED_ON)
    if said.action == "send":  # `later()` itself knows a repeat, so nothing need be read
        if said.id.startswith(PREFIX):
            raise moved_on
        return await _send(chat, said)
    old, files, is_last = await chat.read(read)
    if old is None:  # it is new, or its first try never arrived
        if said.id.startswith(PREFIX) or said.was_stored:
            raise moved_on
        return await _send(chat, said)
    if (prompt := old.prompt) is None or prompt.id != said.id:
        raise moved_on
    kept = {chat.link_to(old, at, file): file for at, file in enumerate(files)}
    is_same = said.action == "regenerate" or await asyncio.to_thread(_is_same, said, prompt, kept)
    if is_same and not is_alone:
        return []
    if is_same and (old.is_live or (said.run and said.run == prompt.run)):
        return [Wanted(old.name)]
    _check_own(chat, prompt.actor)
    if is_same and is_last:
        return await _regenerate(chat, old)  # which, unlike an edit, runs no tool again
    if said.action != "edit" and (is_same or prompt.is_redacted):
        raise moved_on
    return await _edit(chat, old, await asyncio.to_thread(said.entry, chat.actor, kept))


async def regenerate_late(chat: Chat, name: str | None) -> list[Wanted]:
    """The reply to a late outcome, which has no prompt to name it by."""

    def read(scene: Scene) -> tuple[Exchange | None, object]:
        turn = scene.document.turn.seq if scene.document.turn else scene.document.last_turn
        return scene.around(turn), scene.actor_at(turn)

    last, actor = await chat.read(read)
    if last is None or last.prompt or name not in (None, last.name):
        raise HTTPException(409, problems.MOVED_ON)
    _check_own(chat, actor)
    return [Wanted(last.name)] if last.is_live else await _regenerate(chat, last)


def _is_same(said: Said, prompt: Prompt, kept: dict[str, Attachment]) -> bool:
    if said.text.strip() != prompt.text.strip() or len(said.files) != len(kept):
        return False
    pairs = zip(said.files, kept.items(), strict=True)
    return all(new.url == link or new.content(kept).data == old.data for new, (link, old) in pairs)


def _check_own(chat: Chat, actor: object) -> None:
    """A new answer would have that one's tools, and an edit would put words in their mouth."""
    if actor is not None and actor != chat.actor:
        raise HTTPException(403, "That message is someone else's.")


async def _send(chat: Chat, said: Said) -> list[Wanted]:
    entry = await asyncio.to_thread(said.entry, chat.actor, {})
    try:
        await prompts.later(chat.row.lease(), entry, said.name, prompts.When())
    except Cancelled:
        raise HTTPException(409, problems.MOVED_ON) from None
    except InputError:
        if await chat.read(lambda scene: scene.named(said.name)):
            raise HTTPException(409, "Another message has this id.") from None
        if len(await prompts.queued(chat.row.lease(), "waiting")) >= prompts.MOST_WAITING - 1:
            raise HTTPException(429, "Too many messages are waiting. Try again later.") from None
        raise HTTPException(413, "The message is too large.") from None
    return [Wanted(said.name)]


async def _regenerate(chat: Chat, old: Exchange) -> list[Wanted]:
    if await prompts.requeue(chat.row.lease(), old.name):
        return [Wanted(old.name)]
    first = 0

    def change(lease: Lease, state: TurnState) -> None:
        nonlocal first
        replacing.regenerate(old.turn, lease.repository, state, None)
        if state.turn.seq != old.turn:  # a late outcome of it has come meanwhile
            raise HTTPException(409, problems.MOVED_ON)
        first = state.turn.replacing.first if state.turn.replacing else 0

    await chat.hand_over(change, problems.MOVED_ON)
    return [Wanted(old.name, replaced_from=first)]


async def _edit(chat: Chat, old: Exchange, new: Entry) -> list[Wanted]:
    if old.turn is None:
        raise HTTPException(409, "That message is still waiting. Edit it once it is answered.")
    # A prompt that had no key of ours is known by its `seq`, and its client still calls it so.
    name, seq, first = old.name.rjust(32, "0"), old.turn, 0

    def reword(entry: Entry) -> Entry:
        return replace(new, name=entry.name, metadata=entry.metadata)

    def change(lease: Lease, state: TurnState) -> None:
        nonlocal first
        later = lease.repository.select(state.document, Query(after=seq, with_files=False))
        if any(_is_anothers(entry, chat.actor) for entry in later):
            raise HTTPException(403, "Someone else has written since, so that cannot be edited.")
        replacing.edit(seq, reword, name, lease.repository, state, None)
        first = state.document.turn.seq if state.document.turn else 0

    try:
        await chat.hand_over(change, problems.MOVED_ON)
    except Cancelled:  # to take it again could repeat its tools
        raise HTTPException(409, "That edit was begun and given up. Send a new message.") from None
    return [Wanted(name, replaced_from=first)]


def _is_anothers(entry: Entry, actor: object) -> bool:
    """A prompt of theirs, or what they answered in the model's place."""
    if entry.role == "assistant":
        return entry.usage is None and (entry.name is not None or entry.actor is not None)
    return entry.role == "user" and entry.actor not in (None, actor)
