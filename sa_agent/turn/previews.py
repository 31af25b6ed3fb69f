"""Running a method in order to show what it writes, and holding it to that once it is approved."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

from ..core.lease import Lease, log
from ..errors import ConfigError
from ..rows.fingerprints import differences, preview_of
from ..rows.new_keys import uuids_in
from ..rows.protocols import RowAccess, Run, access_of
from ..state.approval import StoredApproval
from ..state.audit import Preview
from ..state.message import ToolCall
from ..state.turn_state import TurnState
from ..tools import ToolContext, ToolOptions

T = TypeVar("T")

#: What was shown by an approval that was asked for in some other way, such as by a capability.
_NOTHING = Preview([], {"began": 0, "ended": 0, "columns": {}})


class LookAgain(Exception):
    """A preview differs. It may have read rows before another's commit, and written after that.

    What a person is shown next must come from a new transaction.
    """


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
    #: The UUIDs among its writes that the tool does not make up.
    _known: set[str] = field(default_factory=set)

    def rehearse(self) -> tuple[T, Preview]:
        """A UUID is the run's own invention unless a second run has it too."""
        run = self._run(True, keep=_never)
        self._known = uuids_in(run, self._own_ids)
        if self._known:
            self._known &= uuids_in(self._run(True, keep=_never), self._own_ids)
        return run.value, preview_of(run, self._known, self._own_ids)

    def keep_promise(self, request: StoredApproval, *, is_second_look: bool) -> Run[T] | None:
        """None if it would write something else: then nothing is, and a new approval waits."""
        name, label, shown = self.call.name, self.lease.label, request.preview or _NOTHING
        if not self.options.preview:  # a deploy took it away, so the method may not expect one
            log.info("The tool %s of %s has no preview now, so it waits again.", name, label)
            self._ask_again(request, None)
            return None

        # A preview comes first, so that no outside effect follows from a change in the data.
        _, rehearsed = self.rehearse()
        if not self._access.lock_tried():
            _, rehearsed = self.rehearse()
        if changed := differences(shown.rehearsed or shown.promised, rehearsed.promised):
            if not is_second_look:
                raise LookAgain
            why = "The approved call of %s of %s would now differ in %s, so it waits again."
            log.info(why, name, label, ", ".join(changed))
            self._ask_again(request, rehearsed)
            return None

        written: list[Preview] = []

        def is_as_promised(run: Run[T]) -> bool:
            written.append(preview_of(run, self._known, self._own_ids))
            changed.extend(differences(shown.promised, written[0].promised))
            return not changed

        run = self._run(False, keep=is_as_promised)
        if not changed:
            return run
        log.warning(
            "The tool %s of %s differed from its preview in %s. Its writes were undone, but not "
            "its other effects, and it waits for approval again. Name in generated= what only a "
            "real run can know.",
            *(name, label, ", ".join(changed)),
        )
        self._ask_again(request, replace(written[0], rehearsed=rehearsed.promised), has_run=True)
        return None

    def _ask_again(
        self, request: StoredApproval, preview: Preview | None, *, has_run: bool = False
    ) -> None:
        was_interrupted = self.draft.turn.started.count(self.call.id) > 1
        self.draft.unstart(self.call.id)
        tried = has_run or was_interrupted
        self.draft.update(request.renewed(preview, self.options.expires, tried=tried))

    @property
    def _own_ids(self) -> tuple[str, str]:
        return self.context.idempotency_key, self.context.id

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


def _never(run: Run[Any]) -> bool:
    return False
