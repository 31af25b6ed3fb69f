"""The samples that the real tools wrote, and a conversation in the terms of their index."""

import json
from pathlib import Path

from pydantic_ai.messages import ImageUrl

from sa_agent import Agent

SAMPLES = Path(__file__).parent / "samples"
INDEX = json.loads((SAMPLES / "index.json").read_text("utf-8"))["files"]
LANGCHAIN = "langchain_message_store.jsonl"
AGENTS_SDK = "openai_agents_agent_messages.jsonl"

_KINDS = {"text": "assistant", "thinking": "reasoning", "system-prompt": "system"}


def rows(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text("utf-8").splitlines()]


def _conversations():
    for name, about in INDEX.items():
        if "expected" in about:
            yield name, ({"path": SAMPLES / name}, about["expected"])
        for id, expected in about.get("expected_by_session", {}).items():
            data = [row for row in rows(name) if row["session_id"] == id]
            yield f"{name}-{id}", ({"data": data}, expected)


#: What to give ``restore()`` for each conversation, and its expected outline.
CONVERSATIONS = dict(_conversations())


def restored(data=None, **source):
    agent = Agent()
    agent.restore(data=data, **source)
    return agent


def said(agent):
    return [(message.role, message.text) for message in agent.messages()]


def outline(agent):
    """Less the answers that the import gave to calls that had none."""
    summaries = [m.text for m in agent.messages() if m.metadata.get("summary")]
    found = []
    for part in (part for message in agent.model_messages() for part in message.parts):
        if part.part_kind in _KINDS:
            found.append([_KINDS[part.part_kind], part.content.rstrip("\n")])
        elif part.part_kind == "user-prompt":
            for item in [part.content] if isinstance(part.content, str) else part.content:
                if isinstance(item, ImageUrl):
                    found.append(["image_url", item.url])
                else:
                    found.append(["summary" if item in summaries else "user", item])
        elif getattr(part, "tools_removed", None):
            found.append(["tools_removed", part.tools_removed])
        elif getattr(part, "outcome", None) != "interrupted":
            found.append([part.part_kind.replace("-", "_"), part.tool_name])
    return found
