import importlib.util
import subprocess
import sys

import pytest
from celery import Celery
from sqlalchemy.orm import object_session

from sa_agent import Agent, AgentConfig, ConfigError, Recall, StateError, Storage
from sa_agent.celery import AgentJobs
from sa_agent.testing import ScriptedModel

from .helpers import NEW, OLD, redeclared, shows


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (NEW, "must be a list of keys, newest first, not bytes"),
        (NEW.hex(), "must be a list of keys, newest first, not str"),
        ([], "is empty"),
        ([NEW, OLD[:16]], "32 bytes, and the one at index 1 has 16"),
        (["x" * 32], "index 0 is str"),
        ([None], "index 0 is NoneType"),
        ([NEW] * 101, "the limit is 100"),
        (lambda: [NEW], r"must take \(row\)"),
    ],
)
def test_keys_of_the_wrong_shape(one_app, keys, problem):
    with pytest.raises(ConfigError, match=problem):
        redeclared(one_app, encryption_keys=keys)


def test_what_would_give_the_text_away_must_be_accepted_by_name(make_app):
    app = make_app("sqlite-table")
    leaks = {
        "vectors": {"recall": Recall(lambda texts: [[1.0, 0.0]] * len(texts))},
        "storage": {"storage": Storage([{"type": "memory"}])},
    }
    for leak, options in leaks.items():
        with pytest.raises(ConfigError, match=rf'allow_unencrypted=\["{leak}"\]'):
            redeclared(app, encryption_keys=[NEW], allow_unencrypted=["celery"], **options)
    with pytest.raises(ConfigError, match="Did you mean 'vectors'"):
        redeclared(app, encryption_keys=[NEW], allow_unencrypted=["vector"])
    with pytest.raises(ConfigError, match="allow_unencrypted must be a list"):
        redeclared(app, encryption_keys=[NEW], allow_unencrypted=True)

    options = leaks["vectors"] | leaks["storage"]
    ticket = app.ticket(encryption_keys=[NEW], allow_unencrypted=list(leaks), **options)
    ticket.ask("My dog is Rex")
    assert app.sql("SELECT count(*) FROM tickets_agent_vectors") == [(2,)]
    assert ticket.agent.recall("dog")[0].text == "My dog is Rex"
    assert [record.text for record in options["storage"].search("Rex")] == ["My dog is Rex"]


def jobs_for(app, **options):
    ticket, celery = app.ticket(encryption_keys=[NEW], **options), Celery(broker="memory://")
    celery.conf.update(task_always_eager=True, task_store_eager_result=True)
    celery.conf.result_backend = "cache+memory://"
    return ticket, AgentJobs(celery, app.Session, models=[app.Ticket])


def test_a_job_carries_a_prompt_only_if_that_is_accepted(one_app):
    with pytest.raises(ConfigError, match=r'queue=True.*allow_unencrypted=\["celery"\]'):
        jobs_for(one_app)


@pytest.mark.parametrize(
    ("options", "result"),
    [({"queue": True}, {"seq": 2}), ({"allow_unencrypted": ["celery"]}, {"text": "ok"})],
)
def test_a_jobs_result_has_the_answer_only_if_that_is_accepted(one_app, options, result):
    ticket, jobs = jobs_for(one_app, **options)
    job = jobs.enqueue(ticket, "Hello")
    object_session(ticket).commit()
    assert job.backend.get_result(job.id) == {**result, "pending": []}
    assert one_app.texts() == ["Hello", "ok"]


def test_classes_on_one_table_agree(one_app):
    one_app.ticket()
    with pytest.raises(ConfigError, match="must all have encryption_keys, or none"):
        type("Secret", (one_app.Ticket,), {"__agent__": AgentConfig(encryption_keys=[NEW])})


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    assert importlib.util.find_spec("cryptography") is None
    with pytest.raises(ConfigError, match=r"sa-agent\[encryption\]"):
        Agent(encryption_keys=[NEW])


def test_a_model_with_no_keys_imports_none_of_this():
    code = """
import sys
from sqlalchemy import Column, Integer, create_engine
from sqlalchemy.orm import Session, declarative_base
from sa_agent import Recall, acts_as_agent
@acts_as_agent(history="table", recall=Recall(), queue=True)
class Chat(declarative_base()):
    __tablename__ = "chats"
    id = Column(Integer, primary_key=True)
Chat.metadata.create_all(engine := create_engine("sqlite://"))
with Session(engine) as session, session.begin():
    session.add(chat := Chat())
    chat.agent.add([{"role": "user", "text": "parcel"}])
    assert chat.agent.recall("parcel")
assert not [name for name in sys.modules if "crypt" in name.replace("_crypt", "")]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_named_agents_state_is_encrypted_in_its_store(tmp_path):
    def agent(keys, conversation="one"):
        storage = Storage([{"type": "file", "path": str(tmp_path / "log.jsonl")}])
        options = {"encryption_keys": keys, "allow_unencrypted": ["storage"], "storage": storage}
        return Agent(
            name="a", conversation=conversation, model=ScriptedModel(default="ok"), **options
        )

    agent([OLD]).ask("My password is swordfish")
    [state] = [path for path in tmp_path.rglob("*.json") if "document" in path.read_text()]
    assert not shows(state.read_text(), "swordfish")
    with pytest.raises(StateError, match="does not give"):
        agent([NEW]).messages()
    assert agent([NEW, OLD]).rekey()
    assert agent(lambda agent: [NEW]).messages()[0].text == "My password is swordfish"


async def test_the_function_may_be_async_with_an_async_session(async_app):
    async def keys(ticket):
        return [NEW]

    await async_app.aticket(encryption_keys=keys)
    async with async_app.AsyncSession() as session:
        ticket = await session.get(async_app.Ticket, 1)
        assert await ticket.aask("Hello") == "ok"
        assert await ticket.agent.aio.rekey() is False
        assert len(await ticket.agent.aio.messages()) == 2


def test_with_a_sync_session_it_may_not(one_app):
    async def keys(ticket):
        return [NEW]

    with pytest.raises(ConfigError, match="is async, which needs an AsyncSession"):
        one_app.ticket(encryption_keys=keys).ask("Hello")
