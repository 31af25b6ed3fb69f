"""AES-256-GCM, under keys that HKDF-SHA256 derives from the app's. See docs/format.md."""

from __future__ import annotations

import binascii
import hmac
import json
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..errors import StateError
from ..state.cipher import CLEAR, ID_LENGTH, PREFIX, Cipher, key_id_of
from ..state.encoding import dumps
from .options import KEY_SIZE, checked_keys

_NONCE, _TAG = 12, 16
_NEWEST = 3
_BODY = len(PREFIX) + ID_LENGTH + 1
#: What a value belongs to, as texts: a kind, a table, and a row's key or an owner.
Subject = tuple[str, ...]


class Key:
    """One of the app's. Its ``repr`` shows nothing of it, and nor does its ``id``."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._ciphers: dict[Subject, AESGCM] = {}
        self._for_digests: dict[str, bytes] = {}
        self.id = self._derived("id").hex()[:ID_LENGTH]

    def _derived(self, *info: str) -> bytes:
        return HKDF(SHA256(), KEY_SIZE, None, dumps(["sa1", *info]).encode()).derive(self._secret)

    def cipher(self, subject: Subject) -> AESGCM:
        """Each row has its own, so no key comes near the limit for random nonces."""
        if subject not in self._ciphers:
            self._ciphers[subject] = AESGCM(self._derived(*subject))
        return self._ciphers[subject]

    def digest(self, table: str, text: str) -> bytes:
        if table not in self._for_digests:
            self._for_digests[table] = self._derived("digests", table)
        return hmac.digest(self._for_digests[table], text.encode(), "sha256")


#: By id, newest first. `CLEAR` has None.
Keys = dict[str, Key | None]


def keys_from(given: object, name: str) -> Keys:
    """Of what ``encryption_keys`` is or gives. A function with no key for a row may give None."""
    listed = checked_keys([] if given is None else given, name)
    keys = (None if isinstance(each, str) else Key(each) for each in listed)
    return {key.id if key else CLEAR: key for key in keys}


class Keyring:
    """One operation's keys. ``ask`` gives them with the row's own key, once they are needed."""

    def __init__(self, ask: Callable[[], tuple[Sequence[str], Keys]]) -> None:
        self._ask = ask
        self._answer: tuple[Sequence[str], Keys] | None = None
        self.writes_clear = False

    def forget(self) -> None:
        self._answer = None

    @property
    def answer(self) -> tuple[Sequence[str], Keys]:
        if self._answer is None:
            self._answer = self._ask()
        return self._answer

    def find(self, key_id: str) -> Key | None:
        if self._answer is not None and key_id not in (keys := self._answer[1]):
            # A rotation may have begun since. The first stays the first.
            keys |= {id: key for id, key in self._ask()[1].items() if id not in keys}
        return self.answer[1].get(key_id)


class KeyedCipher(Cipher):
    """``text_for`` writes the parts of a row's key, and an owner."""

    has_keys = True

    def __init__(
        self,
        label: Callable[[], str],
        keyring: Keyring,
        table: str,
        text_for: Callable[[Any], str] = str,
        subject: Subject | None = None,
    ) -> None:
        super().__init__(label)
        self.keyring = keyring
        self._table = table
        self._text_for = text_for
        self._subject = subject
        self._ciphers: dict[str, AESGCM] = {}

    @property
    def key_id(self) -> str:
        if (first := next(iter(self.keyring.answer[1]), None)) is None:
            raise StateError(
                f"encryption_keys gives no key for {self.label()}. Nothing was changed."
            )
        return CLEAR if self.keyring.writes_clear else first

    @property
    def key_ids(self) -> Collection[str]:
        return {CLEAR, *self.keyring.answer[1]}

    @property
    def newest_ids(self) -> Collection[str]:
        return [*self.keyring.answer[1]][:_NEWEST]

    def of_row(self, key: Iterable[Any]) -> Cipher:
        parts = [*map(self._text_for, key)]
        return self._of("row", parts, f"the row {', '.join(parts)} of {self._table}")

    def of_owner(self, owner: Any) -> Cipher:
        return self._of("owner", [self._text_for(owner)], f"the owner {owner!r} of {self.label()}")

    def _of(self, kind: str, parts: list[str], label: str) -> Cipher:
        subject = kind, self._table, *parts
        return KeyedCipher(lambda: label, self.keyring, self._table, self._text_for, subject)

    def forget_keys(self) -> None:
        self.keyring.forget()
        self._ciphers.clear()

    def write_clear(self) -> None:
        self.keyring.writes_clear = True

    def require(self, key_id: str) -> None:
        if key_id != CLEAR:
            self._key(key_id)

    def _key(self, key_id: str) -> Key:
        if key := self.keyring.find(key_id):
            return key
        if key_id_of(f"{PREFIX}{key_id}:") == CLEAR:
            raise self.altered()
        advice = "Put it back in the list. Nothing was changed."
        if self._subject:
            advice = "All rows of one owner need the same keys, and old ones until rekey has run."
        raise StateError(
            f"What is stored for {self.label()} is encrypted with a key that encryption_keys does "
            f"not give; its id is {key_id}. {advice}"
        )

    def _cipher(self, key_id: str) -> AESGCM:
        if key_id not in self._ciphers:
            key = self._key(key_id)
            subject = self._subject or ("row", self._table, *self.keyring.answer[0])
            self._ciphers[key_id] = key.cipher(subject)
        return self._ciphers[key_id]

    def seal(self, value: Any, *place: object, key_id: str | None = None) -> str:
        key_id, plain, nonce = key_id or self.key_id, dumps(value).encode(), os.urandom(_NONCE)
        # With no padding in the base64, every one of its bits is authenticated.
        plain += b" " * (-(_NONCE + len(plain) + _TAG) % 3)
        sealed = nonce + self._cipher(key_id).encrypt(nonce, plain, dumps(place).encode())
        return f"{PREFIX}{key_id}:{binascii.b2a_base64(sealed, newline=False).decode()}"

    def unseal(self, envelope: str, *place: object) -> Any:
        cipher = self._cipher(key_id_of(envelope))
        try:
            sealed = binascii.a2b_base64(envelope[_BODY:], strict_mode=True)
            plain = cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], dumps(place).encode())
        except (InvalidTag, ValueError):
            raise self.altered() from None
        return json.loads(plain.decode())

    def digest(self, text: str, key_id: str) -> bytes:
        return self._key(key_id).digest(self._table, text)
