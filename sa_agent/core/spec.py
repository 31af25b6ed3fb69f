"""An agent class's options and tool methods, gathered once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ..config import AgentConfig, Facts, Window
from ..errors import ConfigError
from ..tools import tool_methods
from .outbox import RecordSink

_HOOKS = ("set_provider", "set_context", "set_tracer")
_PER_ROW = (
    "model", "instructions", "settings", "tools", "toolsets", "tracer", "budget", "encryption_keys",
)  # fmt: skip


class Spec:
    def __init__(self, cls: type, config: AgentConfig[Any], *, has_table: bool = True) -> None:
        self.cls = cls
        self.has_table = has_table
        self.name = cls.__name__
        self.config = config
        self.methods = tool_methods(cls)
        window = config.window
        self.window = Window(messages=window) if isinstance(window, int) else window
        self.facts = Facts() if config.facts is True else config.facts or None
        self.is_encrypted = config.encryption_keys is not None
        self.sink: RecordSink | None = None if config.storage is None else config.storage._sink
        #: Whether the app's code looks at the row while a turn is set up.
        self.reads_row = any(hasattr(cls, hook) for hook in _HOOKS) or any(
            callable(getattr(config, option)) for option in _PER_ROW
        )
        #: Gives what ``reads=`` lists, or raises if the mappers do not bear an option out.
        self.sources: Callable[[], Sequence[Any]] | None = None
        #: What the first turn builds from Pydantic AI, kept for later ones.
        self.built: dict[str, Any] = {}

    def check_confirm(self, tool_names: Collection[str]) -> None:
        """A misspelt name would let the real tool run with nobody's approval."""
        if callable(self.config.tools) or callable(self.config.toolsets):
            return  # this row may rightly lack a tool that others have
        if unknown := set(self.config.confirm) - set(tool_names):
            raise ConfigError(
                f"confirm names {min(unknown)!r}, which is not a tool of {self.name}. "
                f"Its tools are: {', '.join(sorted(tool_names)) or 'none'}."
            )
