"""Each private name of another library that a ``compat`` module uses, against the real thing."""

import asyncio

import pydantic_ai
import pytest
from alembic.autogenerate.api import AutogenContext
from alembic.migration import MigrationContext
from alembic.operations.ops import DropTableOp
from pydantic_ai import ModelRequest, ToolReturnPart
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers import Provider
from pydantic_ai.providers.openai import OpenAIProvider
from sqlalchemy import (
    Column,
    ColumnElement,
    DefaultClause,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    create_engine,
    event,
    insert,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import mysql, postgresql
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Session, SessionTransactionOrigin, deferred

from sa_agent.core import compat as core
from sa_agent.migrations import compat as migrations
from sa_agent.sql import compat as sql
from sa_agent.testing import ScriptedModel, call
from sa_agent.turn import compat as turn
from tests.support.providers import Cut

pytestmark = pytest.mark.core


@pytest.fixture
def connection():
    with create_engine("sqlite://").connect() as connection:
        yield connection


def test_a_session_begins_as_if_by_itself_and_without_connecting(connection):
    session = Session(connection)
    sql.autobegin(session)
    transaction = session.get_transaction()
    assert transaction.origin is SessionTransactionOrigin.AUTOBEGIN
    assert not sql.has_connected(transaction)
    session.connection()
    assert sql.has_connected(transaction)


def test_whether_a_session_is_flushing(connection):
    class Row(type("Base", (DeclarativeBase,), {})):
        __table__ = Table("rows", MetaData(), Column("id", Integer, primary_key=True))

    Row.__table__.create(connection)
    session, seen = Session(connection), []
    event.listen(connection, "before_execute", lambda *_: seen.append(sql.is_flushing(session)))
    session.add(Row())
    session.execute(select(Row))
    assert seen == [True, False]


def test_what_an_insert_has_in_itself():
    rows = Table("rows", MetaData(), Column("a", Integer), Column("in_sql", Integer, key="b"))
    plain = insert(rows)
    one, many = plain.values({"a": 1, rows.c.b: rows.c.a}), plain.values([{"a": 1}, {"a": 2}])
    selected = plain.from_select(["a"], select(rows.c.a))
    assert (sql.keys_of_values(plain), sql.keys_of_values(one)) == ([], ["a", "b"])
    others = [many, selected, plain.prefix_with("IGNORE"), postgresql.insert(rows)]
    assert list(filter(sql.is_plain_insert, [plain, one, *others])) == [plain, one]
    assert sql.keys_of_values(rows.update().ordered_values(("b", 1), ("a", 2))) == ["b", "a"]


def test_whether_a_type_has_variants():
    varied = String().with_variant(Text(), "mysql")
    assert (sql.has_variants(String()), sql.has_variants(varied)) == (False, True)


@pytest.mark.parametrize("outer", [False, True])
def test_whether_a_session_commits_its_connection(connection, outer):
    if outer:
        connection.begin()
    session = Session(connection)
    session.connection()
    assert sql.commits(session.get_transaction(), connection) is not outer


def test_a_mapped_column_is_deferred_without_configuring_the_mapper():
    class Chat(type("Base", (DeclarativeBase,), {})):
        __tablename__ = "chats"
        id = Column(Integer, primary_key=True)
        data = Column(Text)

    sql.defer(Chat.__mapper__, "data", "group")
    assert not Chat.__mapper__.configured
    assert " ".join(str(select(Chat)).split()) == "SELECT chats.id FROM chats"


@pytest.mark.parametrize(("style", "escaped"), [("format", "%%Y"), ("qmark", "%Y")])
def test_percent_signs_are_escaped_where_the_driver_needs_it(style, escaped):
    compiler = select(1).compile(dialect=mysql.dialect(paramstyle=style))
    assert sql.escape_percents(compiler, "%Y") == escaped


def test_whether_the_select_being_compiled_only_sorts():
    class Asks(ColumnElement):
        inherit_cache = False

    compiles(Asks)(lambda element, compiler, **kw: f"<{sql.only_sorts(compiler)}>")
    unsorted = select(Asks())
    by_a = unsorted.order_by(text("a"))
    assert "<True>" in str(by_a)
    for other in (
        Asks(),
        unsorted,
        by_a.group_by(text("a")),
        by_a.distinct(),
        by_a.with_for_update(),
    ):
        assert "<False>" in str(other)


def test_a_type_is_added_to_postgresqls_reflection(monkeypatch):
    monkeypatch.setitem(postgresql.dialect.ischema_names, "made_up", None)
    del postgresql.dialect.ischema_names["made_up"]
    sql.add_postgresql_type("made_up", Text)
    sql.add_postgresql_type("made_up", String)
    assert postgresql.dialect().ischema_names["made_up"] is Text


def test_which_drivers_can_be_async():
    urls = ["postgresql+psycopg://", "sqlite+aiosqlite://", "sqlite://"]
    assert [sql.has_async_driver(make_url(url)) for url in urls] == [True, True, False]


async def test_sync_code_awaits_inside_the_greenlet():
    def inside():
        return sql.in_greenlet(), sql.await_only(asyncio.sleep(0, "awaited"))

    assert (sql.in_greenlet(), await sql.greenlet_spawn(inside)) == (False, (True, "awaited"))


def test_alembic_renders_types_defaults_and_operations(connection):
    options = {"sqlalchemy_module_prefix": "sa.", "alembic_module_prefix": "op."}
    context = AutogenContext(
        MigrationContext.configure(connection), opts=options, autogenerate=False
    )
    assert migrations.render_type(String(5), context) == "sa.String(length=5)"
    assert migrations.render_default(DefaultClause(text("7")), context) == "sa.text('7')"
    assert migrations.render_op(context, DropTableOp("chats")) == ["op.drop_table('chats')"]


def test_a_name_filter_added_late_is_obeyed(connection):
    context = AutogenContext(MigrationContext.configure(connection), MetaData())
    migrations.add_name_filter(context, lambda name, kind, parents: name != "hidden")
    shown = [context.run_name_filters(n, "table", {"schema_name": None}) for n in ("a", "hidden")]
    assert shown == [True, False]


@pytest.mark.parametrize("outer", [False, True])
def test_whose_transaction_a_migration_runs_in(connection, outer):
    if outer:
        connection.begin()
    assert migrations.in_external_transaction(MigrationContext.configure(connection)) is outer


def test_a_types_variants_are_read_and_taken_off():
    kind = Text().with_variant(variant := mysql.LONGTEXT(), "mysql")
    assert dict(migrations.variants_of(kind)) == {"mysql": variant}
    assert migrations.without_variants(kind).compile(mysql.dialect()) == "TEXT"
    assert kind.compile(mysql.dialect()) == "LONGTEXT"


@pytest.mark.parametrize("wrap", [lambda model: model, FallbackModel, WrapperModel])
def test_a_shared_model_serves_two_running_event_loops(provider_server, wrap):
    provider_server.always("ok")
    model = wrap(provider_server.model("openai-chat"))
    agent = pydantic_ai.Agent(model)

    async def here_and_elsewhere():
        first = await agent.run("Hello")
        core.share(model)
        return [first, await asyncio.to_thread(asyncio.run, agent.run("Hello"))]

    results = [*asyncio.run(here_and_elsewhere()), *asyncio.run(here_and_elsewhere())]
    assert [result.output for result in results] == ["ok"] * 4
    assert len(provider_server.requests) == 4


async def test_a_run_knows_its_prompt_without_sending_it_again():
    model, history = ScriptedModel("done"), [ModelRequest.user_text_prompt("Go")]
    async with pydantic_ai.Agent(model).iter("Go", message_history=history) as run:
        async for _ in turn.nodes(run):
            assert run.ctx.deps.prompt == "Go"
    assert model.requests[0].texts == ["Go"]


async def test_the_graph_sends_a_request_that_was_changed_before_its_node_ran():
    def look() -> str:
        return "live"

    model = ScriptedModel(call("look"), call("look"), "done")
    async with pydantic_ai.Agent(model, tools=[look]).iter("Go") as run:
        async for node in run:
            if pydantic_ai.Agent.is_model_request_node(node) and len(model.requests) == 1:
                stored = ToolReturnPart("look", "stored", node.request.parts[0].tool_call_id)
                turn.send_instead(node.request, ModelRequest([stored]))
    assert [request.texts for request in model.requests[1:]] == [
        ["Go", "stored"],
        ["Go", "stored", "live"],
    ]


@pytest.mark.parametrize("api", ["openai-chat", "bedrock"])
@pytest.mark.parametrize("step", ["one two", Cut("one two", 2)], ids=["whole", "cut"])
async def test_the_end_of_a_stream_can_be_seen(provider_server, api, step):
    provider_server.script(step)
    prompt = [ModelRequest.user_text_prompt("Hi")]
    async with model_request_stream(provider_server.model(api), prompt) as stream:
        ended_properly = turn.watch_end(stream)
        async for _ in stream:
            pass
    assert ended_properly() == isinstance(step, str)


def test_a_commit_that_raised_is_finished_with_the_hooks_and_the_other_databases(tmp_path):
    ours, other = (create_engine(f"sqlite:///{tmp_path}/{name}.db") for name in "ab")
    session, heard = Session(ours), []
    for name in "after_begin", "after_commit", "after_rollback":
        event.listen(session, name, lambda *_, name=name: heard.append(name))
    elsewhere = session.connection(bind_arguments={"bind": other})
    elsewhere.execute(text("CREATE TABLE t (n INT)"))
    elsewhere.execute(text("INSERT INTO t VALUES (1)"))
    with ours.connect() as connection:
        sql.run_begin_hooks(session, connection)
    sql.finish_commit(session)
    assert heard == ["after_begin", "after_begin", "after_commit"]
    with other.connect() as connection:
        assert (connection.scalar(text("SELECT n FROM t")), session.in_transaction()) == (1, False)


def test_a_session_shows_its_hooks_and_can_seem_to_flush():
    session = Session()
    assert not sql.has_execute_hooks(session)
    event.listen(session, "do_orm_execute", print)
    assert sql.has_execute_hooks(session)
    event.listen(session, "after_begin", repr)
    event.listen(engine := create_engine("sqlite://"), "begin", print)
    assert sql.begin_hooks(session, engine)[-2:] == [repr, print]
    with sql.as_if_flushing(session), pytest.raises(InvalidRequestError, match="already flushing"):
        session.flush()
    session.flush()


def test_an_attributes_loader_is_wrapped_and_one_objects_replaced_until_it_expires(connection):
    class Chat(type("Base", (DeclarativeBase,), {})):
        __tablename__ = "chats"
        id = Column(Integer, primary_key=True)
        data = deferred(Column(Text))

    Chat.metadata.create_all(connection)
    session, loads = Session(connection), []
    session.add(chat := Chat(data="stored"))
    session.commit()
    sql.wrap_loader(Chat.data, lambda load: loads.append(1) or load())
    sql.set_loader(inspect(chat), "data", loader := lambda state, passive: "given")
    assert (sql.loader_of(inspect(chat), "data"), chat.data) == (loader, "given")
    session.expire(chat)
    assert (sql.loader_of(inspect(chat), "data"), chat.data, loads) == (None, "stored", [1])


def test_a_provider_says_whose_prices_it_has():
    assert hasattr(Provider, "_pricing_provider")
    provider = OpenAIProvider(api_key="unused")
    provider._pricing_provider = "other"
    assert turn.pricing_provider(OpenAIChatModel("any", provider=provider)) == "other"
    assert turn.pricing_provider(ScriptedModel()) is None
