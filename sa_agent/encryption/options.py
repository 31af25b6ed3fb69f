"""Checking ``encryption_keys``, and the options that would give away what it hides."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from ..config import AgentConfig, check_takes, did_you_mean
from ..errors import ConfigError
from ..state.cipher import CLEAR

KEY_SIZE = 32
MOST_KEYS = 100
_LEAKS = {
    "vectors": "an embedder, whose vectors are stored in the clear and give away much of a text",
    "storage": "further stores, which get their copies in the clear",
    "celery": "no queue=True, so a Celery job takes its prompt through the broker in the clear",
}


def check(name: str, config: AgentConfig[Any]) -> None:
    if find_spec("cryptography") is None:
        raise ConfigError('encryption_keys needs cryptography: pip install "sa-agent[encryption]"')
    if callable(keys := config.encryption_keys):
        check_takes("encryption_keys", keys, "row")
    elif not checked_keys(keys, name):
        raise ConfigError(f"The encryption_keys of {name} is empty. Give it a key.")
    if unknown := [each for each in config.allow_unencrypted if each not in _LEAKS]:
        advice = did_you_mean(unknown[0], list(_LEAKS))
        raise ConfigError(f"allow_unencrypted cannot hold {unknown[0]!r}. {advice}")
    if config.recall and config.recall.embedder is not None:
        require_allowed("vectors", name, config)
    if config.storage is not None:
        require_allowed("storage", name, config)


def require_allowed(leak: str, name: str, config: AgentConfig[Any]) -> None:
    if leak not in config.allow_unencrypted:
        raise ConfigError(
            f"{name} has encryption_keys, and also {_LEAKS[leak]}. Change that, or accept it "
            f'with allow_unencrypted=["{leak}"].'
        )


def checked_keys(keys: object, name: str) -> list[bytes | str]:
    """No error shows a value, since one of the wrong shape may be a key all the same."""
    what = f"The encryption_keys of {name}"
    if not isinstance(keys, list | tuple):
        raise ConfigError(
            f"{what} must be a list of keys, newest first, not {type(keys).__name__}."
        )
    if len(keys) > MOST_KEYS:
        raise ConfigError(f"{what} has {len(keys):,} keys; the limit is {MOST_KEYS}.")
    for at, key in enumerate(keys):
        if isinstance(key, bytes | bytearray | memoryview):
            found = "" if len(bytes(key)) == KEY_SIZE else f"has {len(bytes(key))}"
        else:
            found = "" if isinstance(key, str) and key == CLEAR else f"is {type(key).__name__}"
        if found:
            raise ConfigError(
                f"{what} must each be {KEY_SIZE} bytes, and the one at index {at} {found}. Make "
                "one with secrets.token_bytes(32), and decode one that is kept as hex or base64."
            )
    return [key if isinstance(key, str) else bytes(key) for key in keys]
