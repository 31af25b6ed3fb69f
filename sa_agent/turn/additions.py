"""What tools, capabilities and Pydantic AI itself add to the conversation during a run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    CapabilityLoadDeltaPart,
    ModelMessage,
    ModelRequestPart,
    ModelResponse,
    ToolAvailabilityDeltaPart,
    ToolReturnPart,
)
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from ..state import model_messages
from ..state.entry import Entry
from .repairs import clean_response

# Parts that nobody said: Pydantic AI reads from them what is loaded and in force.
_RECORDS = {
    "tool-availability-delta",
    "capability-load-delta",
    "model-settings-delta",
    "instruction-delta",
    "instruction-baseline",
    "capability",
}


def is_record(part: ModelRequestPart) -> bool:
    return part.part_kind in _RECORDS


def new_records(
    messages: Sequence[ModelMessage], stored: Sequence[ModelRequestPart]
) -> list[ModelRequestPart]:
    """The records that were added to the request which the last of the messages answers."""
    found: list[Any] = []
    for message in reversed(messages[:-1]):
        if isinstance(message, ModelResponse):
            break
        found[:0] = filter(is_record, message.parts)
    lasting = [part for part in found if getattr(part, "scope", None) != "request"]
    return [part for part in lasting if part not in stored]


def deferred_tools(capabilities: Iterable[AbstractCapability[Any]]) -> dict[str, str]:
    """By a tool's name, the id of the capability that must be loaded for it, as far as is known."""
    owners: dict[str, str] = {}
    for capability in capabilities:
        toolset = capability.get_toolset() if capability.defer_loading else None
        if isinstance(toolset, AbstractToolset) and capability.id:
            leaves: list[Any] = []
            toolset.apply(leaves.append)
            names = [n for leaf in leaves if isinstance(leaf, FunctionToolset) for n in leaf.tools]
            owners |= dict.fromkeys(names, capability.id)
    return owners


def loading(name: str, capabilities: Iterable[Any]) -> list[ModelRequestPart]:
    """Records that make a deferred tool callable, when the turn that loaded it is not sent."""
    owner = deferred_tools(c for c in capabilities if isinstance(c, AbstractCapability)).get(name)
    loaded = [CapabilityLoadDeltaPart(loaded=[owner])] if owner else []
    return [*loaded, ToolAvailabilityDeltaPart(tools_added=[name])]


@dataclass
class Enqueued:
    """What ``ctx.enqueue()`` was given, as noted at each point before the queue is emptied."""

    _seen: dict[str, Any] = field(default_factory=dict)
    _taken: set[str] = field(default_factory=set)

    def note(self, queue: Iterable[Any]) -> None:
        self._seen |= {p.enqueue_id: p for p in queue if p.enqueue_id not in self._taken}

    def take(self, waiting: Iterable[Any]) -> list[ModelMessage]:
        """The messages not taken before, but for those of the items that are still ``waiting``."""
        return self.take_only(self._due(waiting))

    def peek(self, waiting: Iterable[Any]) -> list[ModelMessage]:
        """What `take` would give."""
        return [message for pending in self._due(waiting) for message in pending.messages]

    def _due(self, waiting: Iterable[Any]) -> list[Any]:
        later = {pending.enqueue_id for pending in waiting}
        return [pending for id, pending in self._seen.items() if id not in later]

    def take_only(self, items: Iterable[Any]) -> list[ModelMessage]:
        due = [pending.enqueue_id for pending in items if pending.enqueue_id in self._seen]
        self._taken.update(due)
        return [message for id in due for message in self._seen.pop(id).messages]


def to_entries(messages: Iterable[ModelMessage]) -> list[Entry]:
    entries = []
    for message in messages:
        if isinstance(message, ModelResponse):
            entries.append(model_messages.from_response(clean_response(message)))
        else:
            entries += [
                model_messages.from_parts(
                    "tool" if isinstance(p, ToolReturnPart) else "system", [p]
                )
                for p in message.parts
                if not is_record(p)
            ]
    return entries
