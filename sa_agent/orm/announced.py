"""Approvals that the caller has been told of, while its transaction can still take them back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy.orm import Session

from ..approval import Approval
from ..core.protocols import Address
from .transaction_end import on_transaction_end, report_lost

_KEY = "sa_agent.announced"


@dataclass
class _Uncommitted:
    pending: dict[Address, Sequence[Approval]] = field(default_factory=dict)
    #: The ids of those in an ``ApprovalNeeded``. A rollback after ``talk()`` is no accident.
    raised: set[str] = field(default_factory=set)

    def report(self, address: Address, label: str, approval: Approval) -> None:
        if approval.id in self.raised & {other.id for other in self.pending[address]}:
            report_lost(
                f"The approval of {approval.name} (id {approval.id}) that {label} asked for was "
                "rolled back with your transaction, so nobody can approve it. Catch ApprovalNeeded "
                "inside session.begin(), or use talk(), which does not raise it."
            )


def note(
    session: Session,
    address: Address,
    label: str,
    new: Sequence[Approval],
    pending: Sequence[Approval],
) -> None:
    """After each save in the caller's transaction. One decided there is waited for by nobody."""
    if new and _KEY not in session.info:
        session.info[_KEY] = _Uncommitted()
        forget = partial(session.info.pop, _KEY, None)
        on_transaction_end(session, committed=forget, undone=forget)
    if uncommitted := session.info.get(_KEY):
        uncommitted.pending[address] = pending
        for approval in new:
            report = partial(uncommitted.report, address, label, approval)
            on_transaction_end(session, reverted=report)


def note_raised(session: Session, approvals: Sequence[Approval]) -> None:
    if uncommitted := session.info.get(_KEY):
        uncommitted.raised.update(approval.id for approval in approvals)
