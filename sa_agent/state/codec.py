"""A conversation to and from its stored form, which differs from it only if it is encrypted.

That form is made of a `Document` and of entries too, with envelopes in place of all that was said.
So whatever only moves them, as a migration does, needs no key.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import quotes
from .cipher import PREFIX, Cipher, key_id_of
from .document import SEALED, Document
from .encoding import digest, reading, without_empty
from .entry import Entry
from .query import Query

_SECRET = ("turn", "approvals", "deferred", "summary", "facts")


@dataclass(frozen=True, slots=True)
class Sealing:
    """What a document has for as long as any of its messages may be encrypted."""

    #: Goes into the digest that stands for a message's ``key``, which may be easy to guess.
    salt: str
    #: From this ``seq`` on every message is encrypted, so a clear one is a forgery.
    since: int | None = None


def place_of(seq: int, turn: int, role: str) -> tuple[object, ...]:
    """Of a message's envelope. ``turn`` is as it is stored."""
    return "message", seq, turn, role


def is_sealed(entry: Entry) -> bool:
    return SEALED in entry.marks


class Codec:
    """One operation's. It remembers the document that it last opened."""

    def __init__(self, cipher: Cipher) -> None:
        self.cipher = cipher
        self.sealing: Sealing | None = None
        #: The last ``seq`` that was perhaps in a history table.
        self._in_table_until = 0
        #: By ``seq``, the document's messages with their stored JSON, to spare sealing them again.
        self._known: dict[int, tuple[Entry, dict[str, Any]]] = {}

    # Reading.

    def opened(self, stored: Document) -> Document:
        self.sealing, self._known = None, {}
        self._in_table_until = stored.seq if stored.in_table else 0
        if not (stored.encrypted or any(map(is_sealed, stored.messages))):
            return stored
        with reading(self.cipher.label()):
            document = self._with_secrets(stored)
            document.messages = [self.opened_entry(entry) for entry in stored.messages]
        if not self.expects(stored.messages):
            raise self.cipher.altered()
        pairs = zip(document.messages, stored.encrypted_messages, strict=False)
        self._known = {pair[0].seq: pair for pair in pairs}
        return document

    def _with_secrets(self, stored: Document) -> Document:
        held, document = stored.encrypted, replace(stored, encrypted={}, encrypted_messages=())
        if SEALED in held:
            held = self.cipher.unseal(held[SEALED], "document", stored.seq)
            if any(getattr(stored, name) for name in _SECRET):
                raise self.cipher.altered()
            inner = Document.load({**held, "sa_agent": 1, "messages": []}, self.cipher.label())
            document = replace(document, **{name: getattr(inner, name) for name in _SECRET})
        self.sealing = Sealing(held["salt"], held.get("since")) if held else None
        return document

    def expects(self, stored: Iterable[Entry]) -> bool:
        """Whether these are encrypted as their document says."""
        if self.sealing is None:
            return not any(map(is_sealed, stored))
        since = self.sealing.since
        return since is None or all(is_sealed(entry) or entry.seq < since for entry in stored)

    def opened_entry(self, stored: Entry) -> Entry:
        return opened_entry(stored, self.cipher)

    def for_table(self, query: Query) -> Query:
        """One that SQL can answer, and that finds all that ``query`` does."""
        if not (self.sealing or self.cipher.has_keys):  # a rekey() may begin at any time
            return query
        if query.key is not None:
            query = replace(query, stored_key=self.stored_key(query.key))
        return replace(query, contains=None, limit=None, offset=0) if query.contains else query

    def stored_key(self, key: str) -> str | None:
        """What an encrypted message has in place of it."""
        return digest(self.sealing.salt, key) if self.sealing else None

    # Writing.

    @property
    def begins_encrypting(self) -> bool:
        return self.sealing is None and self.cipher.encrypts

    def writes_as(self, key_id: str) -> bool:
        """Whether the messages of a document that was under this key can stay as they are."""
        is_whole = self.sealing is not None and self.sealing.since == 1
        is_uniform = is_whole if self.cipher.encrypts else self.sealing is None
        return is_uniform and self.cipher.key_id == key_id

    def stored(self, document: Document, *, erased: bool = False) -> dict[str, Any]:
        """As JSON data. What is ``erased`` holds nothing, and so takes no key."""
        self._follow_cipher(erased=erased)
        if self.sealing is None:
            return document.dump()
        stored = replace(document, messages=[]).dump() | {"sa_agent": 2, "salt": self.sealing.salt}
        stored["messages"] = self._dumped(document.messages)
        if self.cipher.encrypts:
            held = {name: stored.pop(name) for name in (*_SECRET, "salt") if name in stored}
            stored[SEALED] = self.cipher.seal(
                {**held, "since": self.sealing.since}, "document", document.seq
            )
            stored |= {"open_turn": digest(document.turn.id)} if document.turn else {}
        return stored

    def _follow_cipher(self, *, erased: bool) -> None:
        old = self.sealing
        if erased or not (self.cipher.encrypts or self._in_table_until):
            self.sealing = None
        elif not self.cipher.encrypts:
            self.sealing = old and Sealing(old.salt)
        elif old is None or old.since is None:
            salt = old.salt if old else secrets.token_hex(16)
            self.sealing = Sealing(salt, self._in_table_until + 1)

    def note_rekeyed(self) -> None:
        """Every message in the history table is now as the cipher would write it."""
        self._in_table_until = 0
        self._follow_cipher(erased=False)
        self.sealing = self.sealing and Sealing(self.sealing.salt, 1)

    def _dumped(self, entries: Sequence[Entry]) -> list[dict[str, Any]]:
        known, head = self._known, f"{PREFIX}{self.cipher.key_id}:"
        for entry in entries:
            was, stored = known.get(entry.seq, (None, {}))
            if was is not entry or not stored.get("marks", {}).get(SEALED, "").startswith(head):
                known[entry.seq] = entry, self.stored_entry(entry).dump()
        return [known[entry.seq][1] for entry in entries]

    def stored_entry(self, entry: Entry) -> Entry:
        if not self.cipher.encrypts:
            return entry
        self._follow_cipher(erased=False)
        assert self.sealing is not None
        return _sealed(entry, self.cipher, self.sealing.salt)


def opened_entry(stored: Entry, cipher: Cipher) -> Entry:
    if not is_sealed(stored):
        return stored
    place = place_of(stored.seq, stored.stored_turn, stored.role)
    held = cipher.unseal(stored.marks[SEALED], *place)
    if stored.text or stored.name or stored.metadata or stored.body:
        raise cipher.altered()
    files = [file for each in stored.files for file in cipher.unseal(each, "files", stored.seq)]
    return Entry(
        stored.role,
        held.get("text", ""),
        stored.seq,
        stored.turn,
        stored.created_at,
        held.get("name"),
        stored.model,
        stored.usage,
        held.get("metadata", {}),
        held.get("key"),
        held.get("body", {}),
        files,
        held.get("marks", {}),
        stored.superseded,
    )


def _sealed(entry: Entry, cipher: Cipher, salt: str) -> Entry:
    entry = quotes.as_stored(entry)
    calls = len(entry.function_calls)
    return replace(
        entry,
        text="",
        name=None,
        metadata={},
        key=entry.key and digest(salt, entry.key),
        body={},
        files=[cipher.seal(entry.files, "files", entry.seq)] if entry.files else [],
        marks={SEALED: _envelope(entry, cipher), **without_empty({"tool_calls": calls})},
    )


def _envelope(entry: Entry, cipher: Cipher, key_id: str | None = None) -> str:
    names = ("text", "name", "metadata", "key", "body", "marks")
    held = without_empty({name: getattr(entry, name) for name in names})
    return cipher.seal(held, *place_of(entry.seq, entry.stored_turn, entry.role), key_id=key_id)


def annotated(stored: Entry, metadata: Mapping[str, Any], cipher: Cipher) -> Entry:
    """A stored form with more metadata. It keeps its key, which is also that of its files."""
    entry = opened_entry(stored, cipher).annotated(metadata)
    if not is_sealed(stored):
        return entry
    return stored.marked(**{SEALED: _envelope(entry, cipher, key_id_of(stored.marks[SEALED]))})
