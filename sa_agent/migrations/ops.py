"""What the comparators add to a revision. Each is rendered as ordinary Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from alembic.operations.ops import MigrateOperation, OpContainer


class OperationGroup(OpContainer):
    """Operations whose way back is spelled out, since it is not their mirror image."""

    def __init__(self, ops: Sequence[MigrateOperation], undo: Sequence[MigrateOperation]) -> None:
        super().__init__(ops)
        self.undo = list(undo)

    def reverse(self) -> OperationGroup:
        return OperationGroup(self.undo, self.ops)


class OnDialect(OpContainer):
    """Operations for one kind of database, chosen when the file runs, not when it is written."""

    def __init__(self, dialect: str, *ops: MigrateOperation) -> None:
        super().__init__(ops)
        self.dialect = dialect

    def reverse(self) -> OnDialect:
        return OnDialect(self.dialect, *(op.reverse() for op in reversed(self.ops)))


class KeepingIds(OpContainer):
    """A batch whose rebuilt table keeps SQLite's AUTOINCREMENT, which reflection misses."""

    def reverse(self) -> KeepingIds:
        return KeepingIds([op.reverse() for op in reversed(self.ops)])


class Templated(MigrateOperation):
    """The code in ``migrations_templates/operations/<name>.py.mako``, within a group."""

    def __init__(self, name: str, subject: str, /, **values: Any) -> None:
        self.name = name
        self.subject = subject
        self.values = values

    def to_diff_tuple(self) -> tuple[str, str]:
        return self.name, self.subject
