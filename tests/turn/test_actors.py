"""Who is asking, and which tools they may use."""

import asyncio
import contextvars
import threading

import pytest
from pydantic_ai import ApprovalRequired
from pydantic_ai.exceptions import ToolRetriesExceeded
from sqlalchemy import text
from sqlalchemy.orm import object_session

from sa_agent import Agent, ConfigError, InputError, ToolContext, tool
from sa_agent.testing import ScriptedModel, call
from tests.support.providers import Call

pytestmark = pytest.mark.core

STAFF, CUSTOMER = {"id": 7, "role": "staff"}, {"id": 8, "role": "customer"}


def is_staff(ticket):
    return ticket.agent.actor["role"] == "staff"


def noting_refund(seen, **options):
    @tool(**options)
    def refund(self, context: ToolContext, cents: int) -> str:
        seen.append((self.agent.actor, context.actor, context.approval and context.approval.by))
        return self.pay(cents)

    return {"refund": refund}


def test_the_actor_is_known_throughout_a_turn_and_never_sent(app):
    seen, elsewhere = [], []

    def plain(context: ToolContext) -> None:
        elsewhere.append(context.row.agent.actor)

    ticket = app.ticket(
        [call("refund", cents=5), call("plain")],
        members=noting_refund(seen),
        tools=[plain],
        instructions=lambda ticket: elsewhere.append(ticket.agent.actor),
    )
    actor = {"id": "u-81", "scopes": ["a\x00", 1e22]}
    reply = ticket.talk("Refund", actor=actor, metadata={"channel": "web"})
    assert (seen, elsewhere) == ([(actor, actor, None)], [actor, actor])
    assert (ticket.agent.actor, app.format()) == (None, 1)
    prompt, *others = app.load().agent.messages()
    assert (prompt.seq, prompt.actor, prompt.metadata) == (
        reply.prompt_seq,
        actor,
        {"channel": "web"},
    )
    assert [message.actor for message in others] == [None] * 4
    ticket.ask("And now?")
    assert "u-81" not in repr(app.model.requests)
    assert elsewhere[2:] == [None]


@pytest.mark.parametrize("moved_on", [False, True])
def test_an_approved_tool_runs_for_the_one_who_asked(app, moved_on):
    seen, speakers = [], []
    ticket = app.ticket(
        call("refund", cents=30),
        members=noting_refund(seen, confirm=True),
        instructions=lambda ticket: speakers.append(ticket.agent.actor),
    )
    [approval] = ticket.talk("Refund", actor=CUSTOMER).pending
    assert (approval.actor, app.format()) == (CUSTOMER, 2)
    if moved_on:
        app.load().ask("I am looking at it", actor=STAFF)
    app.script(RuntimeError("down"))
    with pytest.raises(RuntimeError):
        app.load().agent.approve(approval.id, by="ana")
    assert app.load().agent.resume().prompt_seq == 1
    assert (seen, speakers[-2:]) == ([(CUSTOMER, CUSTOMER, "ana")], [CUSTOMER] * 2)
    assert app.format() == 1


def test_a_later_speaker_who_repeats_a_waiting_call_does_not_become_its_actor(app):
    seen, refund = [], call("refund", cents=30)
    members = noting_refund(seen, confirm=True)
    ticket = app.ticket(refund, refund, members=members)
    [approval] = ticket.talk("Refund", actor=CUSTOMER).pending
    assert ticket.talk("Do refund", actor=STAFF).pending == [approval]
    ticket.agent.approve(approval.id)
    assert seen == [(CUSTOMER, CUSTOMER, None)]


def test_nobody_continues_or_reads_the_turn_of_another(app):
    seen = []
    ticket = app.ticket(RuntimeError("down"), call("refund", cents=5), members=noting_refund(seen))
    with pytest.raises(RuntimeError):
        ticket.ask("Refund", actor=STAFF)
    ticket.ask("Refund", actor=CUSTOMER)
    assert (seen, app.texts()[:2]) == ([(CUSTOMER, CUSTOMER, None)], ["Refund", "Refund"])
    ticket.ask("Secret", key="k", actor=STAFF)
    for other in CUSTOMER, None:
        with pytest.raises(InputError, match="different prompt or actor"):
            ticket.ask("Secret", key="k", actor=other)
    assert ticket.ask("Secret", key="k", actor=STAFF, metadata={"try": 2}) == "ok"


@pytest.mark.parametrize("confirm", [False, True])
def test_a_tool_that_the_actor_may_not_use_is_neither_offered_nor_run(app, confirm):
    members = noting_refund([], when=is_staff, confirm=confirm)
    ticket = app.ticket(call("refund", cents=5), members=members)
    assert ticket.talk("Refund", actor=CUSTOMER).pending == []
    assert [request.tools for request in app.model.requests] == [["close", "pay"]] * 2
    app.script(call("refund", cents=6))
    for approval in ticket.talk("Refund", actor=STAFF).pending:
        ticket.agent.approve(approval.id)
    assert ("refund" in app.model.requests[-1].tools, app.paid()) == (True, [6])


def test_a_model_that_insists_never_gets_through(one_app):
    ticket = one_app.ticket(members=noting_refund([], when=is_staff))
    one_app.model.default = call("refund", cents=5)
    with pytest.raises(ToolRetriesExceeded):
        ticket.ask("Refund", actor=CUSTOMER)
    one_app.model.default = "ok"
    assert (ticket.agent.resume().text, one_app.paid()) == ("ok", [])


@pytest.mark.parametrize("moved_on", [False, True])
def test_a_right_that_is_lost_while_an_approval_waits(app, moved_on):
    members = noting_refund([], confirm=True, when=lambda self: self.status == "open")
    ticket = app.ticket(call("refund", cents=30), members=members)
    [approval] = ticket.talk("Refund", actor=CUSTOMER).pending
    app.sql("UPDATE tickets SET status = 'frozen'")
    if moved_on:
        app.load().ask("Well?")
    assert ticket.agent.approve(approval.id).text == "ok"
    assert (app.paid(), ticket.agent.pending()) == ([], [])
    assert any("may not use this tool" in text for text in app.sent)
    assert ticket.agent.outcome(approval.id).metadata["approval"]["outcome"] == "denied"


def test_a_late_approval_runs_though_the_last_speaker_lacked_its_tool(app):
    members = noting_refund([], confirm=True, when=is_staff)
    ticket = app.ticket(call("refund", cents=30), members=members)
    [approval] = ticket.talk("Refund", actor=STAFF).pending
    ticket.ask("Well?", actor=CUSTOMER)
    ticket.agent.approve(approval.id)
    assert app.paid() == [30]


@pytest.mark.parametrize("is_method", [False, True])
@pytest.mark.parametrize("confirm", [False, True])
def test_a_right_that_is_lost_while_the_model_thinks(sync_app, is_method, confirm):
    ran, rules = [], {"when": lambda ticket: ticket.status == "open", "confirm": confirm}

    @tool(**rules)
    def wire(cents: int) -> None:
        ran.append(cents)

    def meanwhile(request):
        sync_app.sql("UPDATE tickets SET status = 'frozen'")
        return call("refund" if is_method else "wire", cents=5)

    ticket = sync_app.ticket(meanwhile, members=noting_refund(ran, **rules), tools=[wire])
    assert (ticket.talk("Refund").pending, ran) == ([], [])
    assert sync_app.model.requests[-1].results == [
        "Not run: the one who asked may not use this tool."
    ]


def test_a_when_that_raises_offers_nothing(one_app, caplog):
    ticket = one_app.ticket(call("refund", cents=5), members=noting_refund([], when=is_staff))
    assert (ticket.ask("Refund, for nobody"), one_app.paid()) == ("ok", [])
    assert "The when of the tool refund of Ticket 1 failed" in caplog.text


async def test_simultaneous_turns_keep_their_actors_apart(async_app):
    async def allowed(ticket):
        await asyncio.sleep(0)
        return is_staff(ticket)

    app, seen = async_app, []
    app.model.default = lambda r: call("refund", cents=int(r.prompt)) if not r.results else "ok"
    await app.aticket(members=noting_refund(seen, when=allowed))

    async def ask(number):
        async with app.AsyncSession() as session:
            actor = {"id": number, "role": "staff" if number % 2 else "customer"}
            await (await session.get(app.Ticket, 1)).aask(str(number), actor=actor)

    await asyncio.gather(*map(ask, range(4)))
    assert sorted(actor["id"] for actor, *_ in seen) == [1, 3]


def test_another_row_and_a_thread_that_outlives_the_turn_see_no_actor(one_app):
    seen, later = [], []

    @tool
    def consult(self) -> None:
        later.append(contextvars.copy_context())
        seen.append(one_app.load(2).agent.actor)
        self.agent.actor["role"] = "root"
        seen.append(self.agent.actor)

    ticket = one_app.ticket(call("consult"), members={"consult": consult})
    one_app.another(2)
    ticket.ask("Go", actor=CUSTOMER)
    thread = threading.Thread(target=later[0].run, args=[lambda: seen.append(ticket.agent.actor)])
    thread.start()
    thread.join()
    assert seen == [None, CUSTOMER, None]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"actor": object()}, "actor is not JSON"),
        ({"actor": {"id": float("nan")}}, "actor is not JSON"),
        ({"actor": {7: "staff"}}, "changes when it is stored"),
        ({"actor": "x" * 10_000}, "the limit is 10,000"),
        ({"metadata": ["web"]}, "metadata must be a dict"),
        ({"metadata": {"at": object()}}, "metadata is not JSON"),
        ({"metadata": {"approval": {}}}, "sa_agent's own"),
        ({"name": 7}, "name must be a string"),
    ],
)
def test_bad_input_changes_nothing(one_app, options, cause):
    ticket = one_app.ticket()
    with pytest.raises(InputError, match=cause):
        ticket.ask("Hi", **options)
    assert one_app.stored() == [(None, None, None)]


@pytest.mark.parametrize("actor", [0, "", False, [], {}])
def test_an_actor_that_is_false_is_still_an_actor(one_app, actor):
    @tool
    def refund(self, context: ToolContext, cents: int) -> str:
        if context.approval is None:
            raise ApprovalRequired
        return repr(self.agent.actor)

    ticket = one_app.ticket(call("refund", cents=5), members={"refund": refund})
    [approval] = ticket.talk("Refund", actor=actor).pending
    ticket.ask("Well?")
    ticket.agent.approve(approval.id)
    assert ticket.agent.outcome(approval.id).text.endswith(repr(actor))


def test_an_agent_has_actors_too():
    @tool(when=is_staff)
    def whoami(context: ToolContext) -> int:
        return context.actor["id"]

    agent = Agent(model=(model := ScriptedModel(call("whoami"), default="ok")), tools=[whoami])
    agent.ask("Who?", actor=STAFF)
    agent.ask("Who?", actor=CUSTOMER)
    assert (model.requests[1].results, model.requests[2].tools) == ([7], [])
    with pytest.raises(ConfigError, match="when must be a function"):
        tool(when="staff")


def test_every_provider_takes_tools_that_come_and_go(server, api):
    @tool(when=is_staff)
    def close() -> str:
        return "closed"

    agent = Agent(model=server.model(api), tools=[close])
    server.script(Call("close"), "Closed", "No", Call("close"), "Closed again")
    answers = [agent.ask("Close", actor=actor) for actor in (STAFF, CUSTOMER, STAFF)]
    assert answers == ["Closed", "No", "Closed again"]
    assert [message.text for message in agent.messages(roles="tool")] == ["closed"] * 2


def test_a_hand_off_changes_instructions_and_tools_within_the_turn(app):
    @tool(when=lambda self: self.status == "open")
    def close(self) -> str:
        self.status = "billing"
        return "handed over"

    members = {"close": close} | noting_refund([], when=lambda self: self.status == "billing")
    ticket = app.ticket(
        call("close"),
        call("refund", cents=5),
        members=members,
        instructions=lambda ticket: f"{ticket.status} {ticket.balance}",
    )
    assert (ticket.ask("Refund"), app.paid()) == ("ok", [5])
    assert [(request.instructions, request.tools) for request in app.model.requests] == [
        ("open 100", ["close", "pay"]),
        *[("billing 100", ["pay", "refund"])] * 2,
    ]


@pytest.mark.parametrize("send_names", [False, True])
def test_speakers_names_reach_the_model_if_they_are_to(app, send_names):
    ticket = app.ticket(send_names=send_names)
    ticket.ask("Look", name='Ana "]', attachments=[b"a list"])
    ticket.agent.add([{"role": "assistant", "name": "Maria", "text": "Mine", "actor": STAFF}])
    ticket.ask("Thanks", name="Ana")
    named = ['[From "Ana \\"]"]', "Look", "ok", '[From "Maria"] Mine', '[From "Ana"] Thanks']
    assert app.sent == (named if send_names else ["Look", "ok", "Mine", "Thanks"])
    stored = [(m.name, m.text, m.actor) for m in app.load().agent.messages()[2:4]]
    assert stored == [("Maria", "Mine", STAFF), ("Ana", "Thanks", None)]


@pytest.mark.parametrize("commit", ["auto", False])
def test_a_when_whose_query_fails_spoils_nothing_else(app, commit):
    def asking(sql):
        return tool(when=lambda self: object_session(self).scalar(text(sql)))(lambda self: "done")

    ticket = app.ticket(members={"a": asking("SELECT * FROM nowhere"), "b": asking("SELECT 1")})
    assert ticket.ask("Hi", commit=commit) == "ok"
    object_session(ticket).commit()
    assert (app.model.requests[0].tools, app.texts()) == (
        ["close", "pay", "refund", "b"],
        ["Hi", "ok"],
    )


def test_an_edit_by_nobody_has_nobodys_rights(one_app):
    ticket = one_app.ticket("ok", call("refund", cents=5), members=noting_refund([], when=is_staff))
    ticket.ask("Hi", actor=STAFF)
    ticket.agent.edit(1, "Refund", actor=None)
    assert (one_app.paid(), ticket.agent.messages()[0].actor) == ([], None)
