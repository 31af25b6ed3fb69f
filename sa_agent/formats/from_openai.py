"""OpenAI's chat messages, and the Responses API's items that the Agents SDK stores."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ..state.encoding import expect
from . import content
from .source_message import SourceMessage, call, optional_text, response, result, time

_USED = {"role", "type", "id", "status", "name", "content", "metadata"}
_USED_BY_ROLE = {
    "assistant": {"reasoning_content", "refusal", "tool_calls", "function_call", "model", "usage"},
    "tool": {"tool_call_id"},
}
_TIMES = ("created_at", "timestamp", "created")


def read(item: dict[str, Any]) -> list[SourceMessage]:
    if "role" in item:
        return [_message(item)]
    match item["type"]:
        case "function_call":
            part = call(item.get("call_id"), item["name"], item.get("arguments"))
            return [SourceMessage("assistant", [part], fragment=True)]
        case "function_call_output":
            return [tool_result(item.get("call_id"), None, item["output"])]
        case "reasoning":
            said = content.reply([item])
            said.fragment = True
            return [said]
    return [SourceMessage("system", unconverted=[item])]


def _message(message: dict[str, Any]) -> SourceMessage:
    match message["role"]:
        case "user":
            said = content.prompt(message["content"])
        case "system" | "developer":
            said = content.system(message["content"])
        case "assistant":
            said = _assistant(message)
        case "tool" | "function":
            said = tool_result(message.get("tool_call_id"), message.get("name"), message["content"])
        case role:
            raise ValueError(f"{role!r} is not a role")
    said.name = optional_text(message.get("name"), "name")
    used = _USED | _USED_BY_ROLE.get(said.role, set())
    for key in _TIMES:
        with suppress(TypeError, ValueError):  # an app's own spelling, which stays as metadata
            if said.at is None and (at := time(message.get(key))):
                said.at, used = at, used | {key}
    said.keep(message, but=used)
    said.metadata |= expect(message.get("metadata") or {}, dict, "metadata")
    return said


def _assistant(message: dict[str, Any]) -> SourceMessage:
    blocks = [*content.blocks(message.get("content")), *content.blocks(message.get("refusal"))]
    said = content.reply(blocks, message.get("reasoning_content"))
    add_calls(message, said)
    said.fragment = message.get("type") == "message"
    usage = message.get("usage") or {}
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    said.response = response(
        message.get("model"),
        input_tokens=usage.get("prompt_tokens") or usage.get("input_tokens"),
        output_tokens=usage.get("completion_tokens") or usage.get("output_tokens"),
        cache_read_tokens=details.get("cached_tokens"),
    )
    return said


def add_calls(message: dict[str, Any], said: SourceMessage) -> None:
    for made in expect(message.get("tool_calls") or [], list, "tool_calls"):
        if made.get("type") == "custom":
            said.unconverted.append(made)
        else:
            function = made["function"]
            said.parts.append(call(made.get("id"), function["name"], function.get("arguments")))
    if function := message.get("function_call"):
        said.parts.append(call(None, function["name"], function.get("arguments")))


def tool_result(id: Any, name: Any, output: Any) -> SourceMessage:
    said = SourceMessage("tool")
    value = content.items(output, said) if content.is_blocks(output) else output
    said.parts = [result(id, name, value)]
    return said
