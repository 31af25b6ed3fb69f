"""What stored values go through. This one has no keys, and `encryption.keys` has the other.

An encrypted value is an envelope: ``sa1:``, the id of its key, a colon and base64. It opens only
for the row or owner, and at the ``place`` within that, for which it was sealed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ..errors import StateError
from .encoding import dumps

PREFIX = "sa1:"
ID_LENGTH = 16
#: Among keys and their ids, it stands for no encryption.
CLEAR = "clear"
_HEAD = re.compile(f"{PREFIX}([0-9a-f]{{{ID_LENGTH}}}):")


def key_id_of(stored: str | None) -> str:
    return head[1] if stored and (head := _HEAD.match(stored)) else CLEAR


class Cipher:
    #: Whether the model has ``encryption_keys``. None of them need be at hand.
    has_keys = False

    def __init__(self, label: Callable[[], str]) -> None:
        self.label = label

    @property
    def key_id(self) -> str:
        """Of the key that encrypts."""
        return CLEAR

    @property
    def key_ids(self) -> Collection[str]:
        """Of all that can be read, with `CLEAR`."""
        return (CLEAR,)

    @property
    def newest_ids(self) -> Collection[str]:
        """Of those that a ``rekey()`` in some other process may be moving values to."""
        return ()

    @property
    def encrypts(self) -> bool:
        return self.key_id != CLEAR

    def of_row(self, key: Iterable[Any]) -> Cipher:
        """With the same keys, for another row of the table."""
        return self

    def of_owner(self, owner: Any) -> Cipher:
        return Cipher(lambda: f"the owner {owner!r} of {self.label()}")

    def forget_keys(self) -> None:
        """Ask for them again when they are next needed."""

    def write_clear(self) -> None:
        """From now on, whatever the first key is."""

    def require(self, key_id: str) -> None:
        if key_id != CLEAR:
            raise StateError(
                f"What is stored for {self.label()} is encrypted, and the model has no "
                "encryption_keys. Nothing was changed."
            )

    def seal(self, value: Any, *place: object, key_id: str | None = None) -> str:
        """JSON data as an envelope, by default under the key that encrypts."""
        raise NotImplementedError

    def unseal(self, envelope: str, *place: object) -> Any:
        self.require(key_id_of(envelope))
        raise self.altered()

    def digest(self, text: str, key_id: str) -> bytes:
        """One that nobody can make without that key."""
        raise NotImplementedError

    def dumps(self, value: Any, *place: object) -> str:
        """For a column of JSON text."""
        return self.seal(value, *place) if self.encrypts else dumps(value)

    def loads(self, stored: str, *place: object) -> Any:
        if stored.startswith(PREFIX):
            return self.unseal(stored, *place)
        try:
            return json.loads(stored)
        except ValueError:
            raise self.altered() from None

    def altered(self) -> StateError:
        return StateError(
            f"What is stored for {self.label()} was altered, or copied from another row. If its "
            "table was renamed, give the old name as encrypted_as=. Nothing was changed."
        )
