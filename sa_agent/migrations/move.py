"""The data steps of a revision that turns ``history="table"`` on or off.

Alembic is imported inside the functions, because importing it imports this package.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial

from ..errors import InputError, StateError
from ..sql.names import MESSAGES, possible_names
from ..sql.tables import Key
from .conversations import COLUMNS, Conversations, stored_name
from .transactions import Transactions

# A stock env.py silences every logger but Alembic's and SQLAlchemy's.
log = logging.getLogger("alembic.sa_agent")

_NAMED = 20


def move_messages_to_table(
    table: str,
    *,
    schema: str | None = None,
    columns: Sequence[str] = COLUMNS,
    batch_size: int = 100,
) -> None:
    """Move each row's messages from its data column into ``<table>_agent_messages``.

    Commits every ``batch_size`` rows, and may be run again after a kill. A damaged document is
    logged and left as it is. Offline nothing moves: each row's next turn moves its own messages.
    ``columns`` names the data, revision and lease columns.
    """
    from alembic import op

    if op.get_context().as_sql:
        name = possible_names(table, MESSAGES)[-1]
        op.get_context().impl.static_output(
            f"-- The messages of each row move to {name} at its next turn."
        )
        return
    conversations = Conversations(op.get_bind(), table, schema, columns)
    _move_all(conversations, conversations.to_table, batch_size)


def move_messages_to_column(
    table: str,
    *,
    schema: str | None = None,
    columns: Sequence[str] = COLUMNS,
    batch_size: int = 100,
) -> None:
    """Move each row's messages back into its data column, then drop ``<table>_agent_messages``.

    Takes the arguments of `move_messages_to_table`. Where dropping the table could lose a
    message, which is offline or if a row cannot be moved, it raises instead.
    """
    from alembic import op
    from alembic.util import CommandError

    if op.get_context().as_sql:
        raise CommandError(
            f"Moving the messages out of {possible_names(table, MESSAGES)[-1]} needs a connection. "
            "Run this revision without --sql: dropping the table by SQL alone would lose them."
        )
    connection = op.get_bind()
    if (name := stored_name(connection, table, schema, MESSAGES)) is None:
        return  # an earlier run got this far
    conversations = Conversations(connection, table, schema, columns)
    _move_all(conversations, conversations.to_column, batch_size)
    # A worker that still runs the old code may have written to the table since.
    with _transactions(conversations).excluding_writers():
        _, problems = _move_some(conversations.to_column, conversations.keys_in_history())
        if problems:
            more = f" And {len(problems) - _NAMED} more." if len(problems) > _NAMED else ""
            raise CommandError(
                f"{name} was kept, since it holds messages that cannot be moved. "
                f"{' '.join(problems[:_NAMED])}{more} Repair or clear() these rows, then run "
                "this revision again."
            )
        conversations.history.table.drop(connection)


def _transactions(conversations: Conversations) -> Transactions:
    from alembic import op

    from .compat import in_external_transaction

    tables = conversations.table, conversations.history.table
    return Transactions(op.get_bind(), tables, ours=not in_external_transaction(op.get_context()))


def _move_all(conversations: Conversations, move: Callable[[Key], int], batch_size: int) -> None:
    if batch_size < 1:
        raise InputError(f"batch_size must be 1 or more, not {batch_size!r}.")
    transactions, total = _transactions(conversations), 0
    last: Key | None = None
    while keys := transactions.read(partial(conversations.keys_after, last, batch_size)):
        moved, problems = transactions.run(partial(_move_some, move, keys))
        total, last = total + moved, keys[-1]
        for problem in problems:
            log.warning("Not moved: %s", problem)
    log.info("Moved %d messages of %s", total, conversations.table.fullname)


def _move_some(move: Callable[[Key], int], keys: list[Key]) -> tuple[int, list[str]]:
    moved, problems = 0, []
    for key in keys:
        try:
            moved += move(key)
        except (StateError, InputError) as error:  # both are raised before the row is written
            problems.append(str(error))
    return moved, problems
