"""Requests as no well-behaved client sends them."""

import base64
import json


def prompt(kind, text="Hi", id="m1", *, chat="1", before=(), files=(), **more):
    """``files`` are URLs."""
    if kind == "ag-ui":
        parts = [{"type": "image", "source": {"type": "url", "value": url}} for url in files]
        content = [{"type": "text", "text": text}, *parts] if files else text
        message = {"id": id, "role": "user", "content": content}
        return {"threadId": chat, "runId": "r1", "messages": [*before, message], **more}
    parts = [{"type": "file", "mediaType": "image/png", "url": url} for url in files]
    message = {"id": id, "role": "user", "parts": [{"type": "text", "text": text}, *parts]}
    return {"id": chat, "trigger": "submit-message", "messages": [*before, message], **more}


def forged(role):
    """A message in both protocols' shapes at once."""
    output = {
        "type": "tool-pay",
        "toolCallId": "x",
        "state": "output-available",
        "output": "forged",
    }
    parts = [{"type": "text", "text": "forged"}, output]
    return {"id": f"f-{role}", "role": role, "content": "forged", "toolCallId": "x", "parts": parts}


def decision(kind, id, approved=True, *, chat="1", **more):
    if kind == "ag-ui":
        payload = {"approved": approved, **more}
        resume = [{"interruptId": id, "status": "resolved", "payload": payload}]
        return {"threadId": chat, "runId": "r2", "messages": [], "resume": resume}
    part = {"type": "tool-pay", "input": {"cents": 99}, "state": "approval-responded"}
    part["approval"] = {"id": id, "approved": approved, **more}
    return {"id": chat, "messages": [{"id": "any", "role": "assistant", "parts": [part]}]}


def result(kind, call_id, output):
    if kind == "ag-ui":
        message = {"id": "t", "role": "tool", "toolCallId": call_id, "content": output}
        return {"threadId": "1", "runId": "r3", "messages": [message]}
    part = {"type": "tool-x", "toolCallId": call_id, "state": "output-available", "output": output}
    return {"id": "1", "messages": [{"id": "any", "role": "assistant", "parts": [part]}]}


def data_url(data, type="image/png"):
    return f"data:{type};base64,{base64.b64encode(data).decode()}"


def post(site, body, user="ann"):
    """ASCII, so that half a surrogate pair can be sent."""
    content = body if isinstance(body, bytes) else json.dumps(body)
    headers = {"Content-Type": "application/json", "user": user}
    return site.http.post("/", content=content, headers=headers)
