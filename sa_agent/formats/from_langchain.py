"""LangChain's messages, as ``message_to_dict`` writes them for ``message_store``."""

from __future__ import annotations

from typing import Any

from ..state.encoding import expect
from . import content, from_openai
from .source_message import SourceMessage, call, optional_text, response

_CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "invalid_tool_call")
_USED_KWARGS = {"tool_calls", "function_call", "refusal", "reasoning_content"}
_ROLES = {"user": "human", "assistant": "ai", "developer": "system"}


def recognises(message: dict[str, Any]) -> bool:
    return "type" in message and "role" not in message and isinstance(message.get("data"), dict)


def read(message: dict[str, Any]) -> list[SourceMessage]:
    data = expect(message["data"], dict, "data")
    extra = expect(data.get("additional_kwargs") or {}, dict, "additional_kwargs")
    name = optional_text(data.get("name"), "name")
    kind = message["type"].removesuffix("MessageChunk").lower()
    if kind == "chat":  # its role is any word, such as a speaker's name
        kind = _ROLES.get(data["role"], data["role"])
        if kind not in ("human", "ai", "system"):
            kind, name = "human", name or optional_text(data["role"], "role")
    match kind:
        case "human":
            said = content.prompt(data["content"])
        case "system":
            said = content.system(data["content"])
        case "ai":
            said = _ai(data, extra)
        case "tool" | "function":
            said = from_openai.tool_result(data.get("tool_call_id"), name, data["content"])
            if data.get("status") == "error":
                said.parts[0].outcome = "failed"
        case _:
            raise ValueError(f"{message['type']!r} is not a type of message")
    said.name = name
    said.keep({**extra, "artifact": data.get("artifact")}, but=_USED_KWARGS)
    return [said]


def _ai(data: dict[str, Any], extra: dict[str, Any]) -> SourceMessage:
    calls = [*(data.get("tool_calls") or ()), *(data.get("invalid_tool_calls") or ())]
    # Some providers' calls are in the content as well.
    blocks = [
        block
        for block in content.blocks(data["content"])
        if not (calls and content.kind_of(block) in _CALL_BLOCKS)
    ]
    blocks += content.blocks(extra.get("refusal"))
    said = content.reply(blocks, extra.get("reasoning_content"))
    said.parts += [call(made.get("id"), made["name"], made.get("args")) for made in calls]
    if not calls:  # before LangChain had a field for them
        from_openai.add_calls(extra, said)
    about, usage = data.get("response_metadata") or {}, data.get("usage_metadata") or {}
    older, cache = about.get("token_usage") or {}, usage.get("input_token_details") or {}
    said.response = response(
        about.get("model_name") or about.get("model"),
        input_tokens=usage.get("input_tokens") or older.get("prompt_tokens"),
        output_tokens=usage.get("output_tokens") or older.get("completion_tokens"),
        cache_read_tokens=cache.get("cache_read"),
        cache_write_tokens=cache.get("cache_creation"),
        output_reasoning_tokens=(usage.get("output_token_details") or {}).get("reasoning"),
    )
    return said
