"""An agent class's options and tool methods, gathered once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..config import AgentConfig, Facts, Window
from ..errors import ConfigError
from ..tools import ToolOptions, tool_methods

_HOOKS = ("set_provider", "set_context", "set_tracer")
_PER_ROW = ("model", "instructions", "settings", "tools", "toolsets", "tracer")


def facts_of(config: AgentConfig[Any]) -> Facts | None:
    return Facts() if config.facts is True else config.facts or None


@dataclass(eq=False)
class Spec:
    cls: type
    config: AgentConfig[Any]
    methods: dict[str, ToolOptions] = field(init=False)
    #: Whether the app's code looks at the row while a turn is set up.
    reads_row: bool = field(init=False)
    #: What the first turn builds from Pydantic AI, kept for later ones.
    built: dict[str, Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.methods = tool_methods(self.cls)
        self.reads_row = any(hasattr(self.cls, hook) for hook in _HOOKS) or any(
            callable(getattr(self.config, option)) for option in _PER_ROW
        )

    @property
    def name(self) -> str:
        return self.cls.__name__

    @property
    def window(self) -> Window | None:
        window = self.config.window
        return Window(messages=window) if isinstance(window, int) else window

    def check_confirm(self, tool_names: set[str]) -> None:
        """A misspelt name would let the real tool run with nobody's approval."""
        if callable(self.config.tools) or callable(self.config.toolsets):
            return  # this row may rightly lack a tool that others have
        if unknown := set(self.config.confirm) - tool_names:
            raise ConfigError(
                f"confirm names {min(unknown)!r}, which is not a tool of {self.name}. "
                f"Its tools are: {', '.join(sorted(tool_names)) or 'none'}."
            )
