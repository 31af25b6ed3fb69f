"""Running a method in order to show what it writes, and holding it to that once it is approved."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

from ..core.lease import Lease, log
from ..errors import ConfigError
from ..rows.fingerprints import differences, preview_of
from ..rows.protocols import RowAccess, Run, access_of
from ..state.approval import StoredApproval
from ..state.audit import Preview
from ..state.message import ToolCall
from ..state.turn_state import TurnState
from ..tools import ToolContext, ToolOptions

T = TypeVar("T")


def require_access(lease: Lease, name: str) -> RowAccess:
    if (access := access_of(lease.repository)) is None:
        raise ConfigError(
            f"The tool {name} of {lease.label} has a preview, which needs a transaction to roll "
            "back. Add the row to a session, and call resume()."
        )
    return access


@dataclass
class Previewer(Generic[T]):
    """For use inside the call's step. ``method`` takes whether its run is a preview."""

    lease: Lease
    draft: TurnState
    call: ToolCall
    options: ToolOptions
    context: ToolContext
    method: Callable[[bool], T]

    def rehearse(self) -> tuple[T, Preview]:
        run = self._run(True, keep=lambda _: False)
        return run.value, self._preview(run)

    def keep_promise(self, request: StoredApproval) -> Run[T] | None:
        """None if it would write something else: then nothing is, and a new approval waits."""
        assert request.preview is not None
        promised = request.preview.promised
        # A preview comes first, so that no outside effect follows from a change in the data.
        _, rehearsed = self.rehearse()
        if not self._access.lock_tried():
            _, rehearsed = self.rehearse()
        if changed := differences(request.preview.rehearsed or promised, rehearsed.promised):
            why = "The approved call of %s of %s would now differ in %s, so it waits again."
            log.info(why, self.call.name, self.lease.label, ", ".join(changed))
            self.draft.unstart(self.call.id, only_last=True)
            self.draft.ask_again(request, rehearsed, self.options.expires)
            return None

        written: list[Preview] = []

        def is_as_promised(run: Run[T]) -> bool:
            written.append(self._preview(run))
            changed.extend(differences(promised, written[0].promised))
            return not changed

        run = self._run(False, keep=is_as_promised)
        if not changed:
            return run
        log.warning(
            "The tool %s of %s differed from its preview in %s, so its writes were undone and it "
            "waits for approval again. Name in generated= what only a real run can know.",
            *(self.call.name, self.lease.label, ", ".join(changed)),
        )
        preview = replace(written[0], rehearsed=rehearsed.promised)
        self.draft.ask_again(request, preview, self.options.expires)
        return None

    @property
    def _access(self) -> RowAccess:
        return require_access(self.lease, self.call.name)

    def _run(self, is_preview: bool, keep: Callable[[Run[T]], bool]) -> Run[T]:
        before = self.draft.copy()

        def keep_or_revert(run: Run[T]) -> bool:
            if not (kept := keep(run)):
                self.draft.revert(before)
            return kept

        method = partial(self.method, is_preview)
        return self._access.try_out(method, self.options.generated, keep_or_revert)

    def _preview(self, run: Run[Any]) -> Preview:
        context = self.context
        args = context.approval.args if context.approval else self.call.args
        return preview_of(run, args, (context.idempotency_key, context.id))
