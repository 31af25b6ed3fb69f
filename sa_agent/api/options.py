"""The options of one call."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from ..config import Commit, check_commit, check_seconds, check_stream, refuse_unknown

if TYPE_CHECKING:
    from pydantic_ai.messages import UserContent
    from pydantic_ai.models import Model

Attachment: TypeAlias = "str | bytes | os.PathLike[str] | UserContent"


class TurnOptions(TypedDict, total=False):
    """Each takes the place of the class's option of that name."""

    stream: Any
    commit: Commit | None
    wait: float | None
    model: str | Model | None
    instructions: str | None
    settings: Mapping[str, Any] | None


class PromptOptions(TurnOptions, total=False):
    attachments: Attachment | Sequence[Attachment] | None
    key: str | None


def checked(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """The options that were given a value."""
    refuse_unknown(options, ["schema", *kind.__annotations__])
    given = {name: value for name, value in options.items() if value is not None}
    check_commit(given.get("commit", "auto"))
    check_seconds("wait", given.get("wait", 0))
    check_stream(given.get("stream"))
    return given
