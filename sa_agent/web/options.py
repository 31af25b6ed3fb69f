"""What the app lets a browser see and do."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from ..core.spec import Spec
from ..errors import ConfigError
from ..turn.toolset import tools_for


@dataclass(frozen=True)
class Options:
    client_tools: frozenset[str]
    #: True for all but the client's.
    hidden_tools: frozenset[str] | Literal[True]
    shown_metadata: frozenset[str]

    @classmethod
    def checked(cls, client_tools: Any, hide_tools: Any, show_metadata: Any) -> Self:
        clients, hidden = _names("client_tools", client_tools), frozenset[str]()
        if not isinstance(hide_tools, bool):
            hidden = _names("hide_tools", hide_tools)
        if both := clients & hidden:
            raise ConfigError(f"The browser runs {min(both)!r}, so hide_tools cannot name it.")
        shown = _names("show_metadata", show_metadata)
        return cls(clients, True if hide_tools is True else hidden, shown)

    def check_names(self, specs: Sequence[Spec]) -> None:
        """A misspelt name would show what was to be hidden. ``specs`` has a class's subclasses."""
        named = self.client_tools | (
            frozenset() if self.hidden_tools is True else self.hidden_tools
        )
        known: set[str] = set()
        for spec in specs if named else ():
            config = spec.config
            if callable(config.tools) or config.toolsets or config.capabilities:
                return  # those are known only once a turn runs
            known |= tools_for(spec, None, config.tools or ()).options.keys()
        if unknown := named - known:
            raise ConfigError(
                f"{min(unknown)!r} is not a tool of {specs[0].name}. Its tools are: "
                f"{', '.join(sorted(known)) or 'none'}."
            )

    def hides(self, tool: str) -> bool:
        hidden = self.hidden_tools
        return tool not in self.client_tools if hidden is True else tool in hidden


def _names(option: str, value: Any) -> frozenset[str]:
    is_list = isinstance(value, Collection) and not isinstance(value, str)
    if not (is_list and all(isinstance(name, str) for name in value)):
        raise ConfigError(f"{option} must be a list of names, not {value!r}.")
    return frozenset(value)
