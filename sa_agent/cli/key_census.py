"""For ``check``: how much of an encrypted model is in the clear, or under an older key."""

from __future__ import annotations

from collections.abc import Iterator

from ..api.handles import key_lag
from ..errors import StateError
from .rows import Row, Rows
from .terminal import some

_WORDS = {"clear": "In the clear", "older_key": "Under an older key"}


class KeyCensus:
    def __init__(self) -> None:
        #: A row counts if any one of its values does.
        self.counts = {lag: {"rows": 0, "facts": 0} for lag in _WORDS}

    def count_row(self, row: Row) -> None:
        for lag in filter(None, key_lag(row.agent)):
            self.counts[lag]["rows"] += 1

    def count_facts(self, rows: Rows) -> Iterator[StateError]:
        """Gives an error for each owner with some that cannot be read."""
        from ..encryption.rekey import lag_of
        from ..orm.encryption import owners

        with rows.session() as session:
            for owner, key_ids in owners.key_ids(session, rows.binding).items():
                try:
                    cipher = owners.cipher_of(session, rows.binding, owner).of_owner(owner)
                    for key_id, count in key_ids.items():
                        if lag := lag_of(key_id, cipher):
                            self.counts[lag]["facts"] += count
                except StateError as error:
                    yield error

    def __str__(self) -> str:
        found = [
            f"{_WORDS[lag]}: {some(n['rows'], 'row')} and {some(n['facts'], 'shared fact')}."
            for lag, n in self.counts.items()
            if any(n.values())
        ]
        return " ".join(found) or "None of what can be read is in the clear or under an older key."
