"""The operations of `queue`, which is imported only once one of them is called."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Unpack

from ..config import Attachable, Commit, PromptOptions, TurnOptions, check_count, checked_options
from ..errors import InputError
from ..state.query import LAST_SEQ
from ..state.queued import Queued, QueuedStatus
from ..state.reply import Reply
from .turns import Turns, checked_key, checked_prompt, import_pydantic_ai


class Queueing(Turns):
    async def later(
        self,
        prompt: str,
        *,
        at: datetime | str | None = None,
        after: timedelta | str | float | None = None,
        key: str | None = None,
        actor: Any = None,
        name: str | None = None,
        metadata: dict[str, Any] | None = None,
        attachments: Attachable | Sequence[Attachable] | None = None,
        commit: Commit | None = None,
        wait: float | None = None,
    ) -> Queued:
        """Store a prompt for ``work()`` to answer: now, ``at`` a time or ``after`` a period."""
        from ..queue import prompts

        about = {"key": key, "actor": actor, "name": name, "metadata": metadata}
        given = checked_options({**about, "attachments": attachments}, PromptOptions)
        when, entry = prompts.When.of(at, after), await checked_prompt(prompt, given)
        return await prompts.later(self._lease(commit, wait), entry, checked_key(given), when)

    async def queued(self, status: QueuedStatus = "waiting") -> list[Queued]:
        """The prompts that wait, in order; or those that have "started", or "failed"."""
        from ..queue import prompts

        return await prompts.queued(self._lease(), status)

    async def unqueue(
        self, id: str, *, commit: Commit | None = None, wait: float | None = None
    ) -> bool:
        """Remove a prompt that waits, or the record of one that failed. False if there is none."""
        from ..queue import prompts

        return await prompts.unqueue(self._lease(commit, wait), id)

    async def requeue(
        self, id: str, *, commit: Commit | None = None, wait: float | None = None
    ) -> bool:
        """Have a prompt that failed tried again. False if there is none."""
        from ..queue import prompts

        return await prompts.requeue(self._lease(commit, wait), id)

    async def work(
        self, *, limit: int | None = None, **options: Unpack[TurnOptions]
    ) -> list[Reply[Any]]:
        """Finish the turn that was left, and answer the due prompts: at most ``limit`` turns."""
        given = checked_options(options, TurnOptions)
        check_count("limit", limit, error=InputError)
        await import_pydantic_ai()
        from ..queue.work import work

        return await work(
            partial(self._lease, given.get("commit"), given.get("wait")), given, limit
        )

    async def follow(self, after: int | None = 0, *, wait: float | None = None) -> None:
        from ..queue.follow import Follower

        check_count("after", after, least=0, below=LAST_SEQ, error=InputError)
        wait = self._spec.config.wait if wait is None else wait
        await Follower(self._lease("auto", wait), after or 0, wait).run()
