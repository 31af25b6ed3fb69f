"""``rekey()`` in the transactions of one operation. `encryption.rekey` says what each does."""

from __future__ import annotations

from collections.abc import Callable

from ...encryption.rekey import Lag, lag_of
from ...encryption.sql.rewriting import Rewriting
from ...encryption.sql.usage import KeyUsage
from ...memory.sql.facts import FactsTable
from ...state.codec import Codec
from ...state.document import Changes
from ...state.turn_state import TurnState
from .. import sizes
from ..binding import Binding
from ..transactions import Transactions


class RowRekeying:
    """``prepare`` does what must come before a first message is encrypted."""

    def __init__(
        self,
        binding: Binding,
        transactions: Transactions,
        codec: Codec,
        prepare: Callable[[Changes], None],
    ) -> None:
        self._tables = binding.tables
        self._transactions = transactions
        self._cipher = codec.cipher
        self._prepare = prepare
        self._rewriting = Rewriting(
            binding.tables, codec, lambda values: sizes.check_statements(transactions, [values])
        )

    def _usage(self) -> KeyUsage:
        transactions = self._transactions
        transactions.forget_snapshot()
        transactions.flush_callers()
        connection, lock = transactions.connection(), transactions.must_lock_to_read
        return KeyUsage(self._tables, connection, transactions.key, transactions.label, lock)

    def lag(self) -> set[Lag]:
        with self._transactions.run():
            return {lag_of(key_id, self._cipher) for key_id in self._usage().of_row()}

    def is_needed(self) -> bool:
        with self._transactions.run():
            if not (found := (usage := self._usage()).of_row()):
                return False
            has_salt = bool(usage.document.encrypted)
            return found != {self._cipher.key_id} or has_salt != self._cipher.encrypts

    def some(self, state: TurnState) -> bool:
        transactions = self._transactions
        self._prepare(state.document.changes)
        connection, in_table = transactions.connection(), state.document.in_table
        return self._rewriting.some(connection, transactions.key, in_table=in_table)

    def facts(self) -> bool:
        transactions, table = self._transactions, self._tables.facts
        if table is None:
            return False
        with transactions.run():
            if not (usage := self._usage()).of_facts():
                return False
            self._cipher.forget_keys()
            facts = FactsTable(table, transactions.connection(), usage.owner, self._cipher)
            transactions.wrote = facts.rewrite() > 0
        return transactions.wrote
