"""Calling the app's ``encryption_keys``."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from ..core.protocols import TryAgain
from ..core.spec import Spec
from ..errors import ConfigError, StateError, is_interruption
from ..state.cipher import Cipher
from .keys import KeyedCipher, Keyring, Keys, keys_from


def keys_of(
    spec: Spec,
    row: Any,
    label: str,
    wait_for: Callable[[Awaitable[Any]], Any] | None = None,
    passing: tuple[type[Exception], ...] = (),
) -> Keys:
    """Whatever the function raises becomes a ``StateError``, but for what is ``passing``.

    So a worker waits for a key service that is away, and gives up no prompt for it.
    """
    if not callable(option := spec.config.encryption_keys):
        return keys_from(option, spec.name)
    try:
        if inspect.isawaitable(given := option(row)):
            if wait_for is None:
                if inspect.iscoroutine(given):
                    given.close()
                raise ConfigError(
                    f"encryption_keys of {spec.name} is async, which needs an AsyncSession, or "
                    "for a command the URL of an async driver."
                )
            given = wait_for(given)
    except Exception as error:
        if isinstance(error, (ConfigError, TryAgain, *passing)) or is_interruption(error):
            raise
        raise StateError(
            f"encryption_keys raised {type(error).__name__} for {label}. Nothing was changed."
        ) from error
    return keys_from(given, spec.name)


def agents_cipher(spec: Spec, agent: Any, name: str, conversation: str) -> Cipher:
    """For an ``Agent``, whose name and conversation stand for a table and a key."""
    label = f"Agent {name!r}"
    keyring = Keyring(lambda: ([conversation], keys_of(spec, agent, label)))
    return KeyedCipher(lambda: label, keyring, spec.config.encrypted_as or name)
