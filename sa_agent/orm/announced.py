"""Approvals that the caller has been told of, while its transaction can still take them back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from sqlalchemy.orm import Session

from ..approval import Approval
from ..core.protocols import Address
from .transaction_end import on_transaction_end, report_lost

_KEY = "sa_agent.announced"


def note(
    session: Session,
    address: Address,
    label: str,
    new: Sequence[Approval],
    pending: Sequence[Approval],
) -> None:
    """After each save in the caller's transaction. One decided there is waited for by nobody."""
    waiting: dict[Address, Sequence[Approval]] = session.info.setdefault(_KEY, {})
    if new and not waiting:
        forget = partial(session.info.pop, _KEY, None)
        on_transaction_end(session, committed=forget, undone=forget)
    if new or address in waiting:
        waiting[address] = pending
    for approval in new:
        on_transaction_end(session, reverted=partial(_report, waiting, address, label, approval))


def _report(
    waiting: dict[Address, Sequence[Approval]], address: Address, label: str, approval: Approval
) -> None:
    if any(other.id == approval.id for other in waiting[address]):
        report_lost(
            f"The approval of {approval.name} (id {approval.id}) that {label} asked for was rolled "
            "back with your transaction, so nobody can approve it. Catch ApprovalNeeded inside "
            "session.begin(), or use talk(), which does not raise it."
        )
