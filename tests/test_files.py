"""Everything that reads a file reads it alike, however an editor saved it."""

import json

import pytest
from sqlalchemy.orm import object_session

from sa_agent import Agent, InputError, Storage
from sa_agent.importers import import_conversations
from sa_agent.testing import ScriptedModel

TEXT = "café 日本 🙂"
CODECS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
CHAT = json.dumps({"messages": [{"role": "user", "content": TEXT}]}, ensure_ascii=False)


@pytest.fixture(params=CODECS)
def save(request, tmp_path):
    def save(name, text, mark="\ufeff"):
        (tmp_path / name).write_bytes((mark + text).replace("\n", "\r\n").encode(request.param))
        return tmp_path / name

    return save


@pytest.mark.parametrize("mark", ["\ufeff", ""], ids=["marked", "unmarked"])
def test_json_needs_no_mark(save, mark, one_app):
    (agent := Agent()).restore(save("chat.json", f"{CHAT}\n", mark))
    assert [message.text for message in agent.messages()] == [TEXT]
    session = object_session(one_app.ticket())
    path = save("chats.jsonl", f"{CHAT}\n\n{CHAT}\n", mark)
    import_conversations(session, path, lambda id: one_app.Ticket(id=1 + int(id[-1])))
    assert one_app.texts(2) == one_app.texts(3) == [TEXT]


def test_an_attachment(save):
    agent = Agent(model=ScriptedModel("ok"))
    agent.ask("Look", attachments=save("notes.txt", f"{TEXT}\nmore"))
    assert agent.model_messages()[0].parts[0].content[1].data == f"{TEXT}\nmore".encode()


def test_numbers_are_not_taken_for_text_without_a_mark():
    with pytest.raises(InputError, match="BinaryContent"):
        Agent(model=ScriptedModel()).ask("Look", attachments=bytes([65, 0, 66, 0]))


def test_settings(save):
    path = save("a.yaml", f"storage:\n  providers:\n    - {{type: memory, name: {TEXT}}}\n")
    assert Storage.from_file(path)[TEXT].load("nobody", "default") is None


@pytest.mark.parametrize("lost", [0, 1, 3, 9], ids="{} bytes lost".format)
def test_a_store_adds_to_a_file_in_its_encoding(save, tmp_path, lost):
    path = tmp_path / "log.jsonl"
    storage = Storage([{"type": "file", "path": path}], log_conversations=False, log_context=False)
    agent = Agent(storage=storage)
    agent.add([{"role": "user", "text": TEXT}])
    assert storage.flush()
    whole = save(path.name, path.read_text("utf-8")).read_bytes()
    torn = save("torn", '{"text": "🙂🙂🙂', "").read_bytes()
    path.write_bytes(whole + (torn[:-lost] if lost else b""))
    assert [message.text for message in storage.messages()] == [TEXT]
    agent.add([{"role": "user", "text": "naïve"}])
    assert [message.text for message in storage.messages()] == [TEXT, "naïve"]
    assert path.read_bytes().startswith(whole)
