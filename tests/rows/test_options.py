"""Mistakes in ``sees``, ``reads``, ``mask``, ``preview`` and ``generated``."""

import pytest
from sqlalchemy import select

from sa_agent import Agent, AgentConfig, ConfigError, acts_as_agent, tool

from .shop import declare

pytestmark = pytest.mark.core


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"sees": ["stauts"]}, "Ticket has no column 'stauts'. Did you mean 'status'"),
        ({"sees": ["custmer.name"]}, "no relationship 'custmer'. Did you mean 'customer'"),
        ({"sees": ["customer.nam"]}, "Customer has no column 'nam'. Did you mean 'name'"),
        ({"sees": ["customer"]}, "is a relationship"),
        ({"sees": ["customer.orders.total"]}, "many rows"),
        ({"sees": ["data"]}, "agent's own"),
        ({"sees": ["order"]}, "no column 'order'"),
        ({"reads": {"customer.order": ["id"]}}, "Did you mean 'orders'"),
        ({"reads": {"customer.orders": ["totl"]}}, "Order has no column 'totl'.*'total'"),
        ({"reads": {"customer": ["initial"]}}, "no column 'initial'"),
        ({"reads": {"children": ["data"]}}, "agent's own"),
        ({"reads": {"status": ["id"]}}, "no relationship 'status'"),
        ({"mask": ["customers.crad"]}, "Did you mean 'customers.card'"),
        ({"mask": [7]}, "Give a column"),
    ],
)
def test_a_wrong_name_shows_when_mappers_are_configured(one_app, options, said):
    models = declare(one_app.Base, {}, model=one_app.model, **options)
    with pytest.raises(ConfigError, match=said):
        one_app.Base.registry.configure()
    with pytest.raises(ConfigError, match=said):  # and again, if the app has swallowed that
        models.Ticket().ask("Hi")


def test_a_backref_counts_and_a_class_that_is_configured_is_checked_at_once(one_app):
    models = declare(one_app.Base, {}, reads={"customer.orders.customer": ["name"]})
    str(select(models.Ticket))
    with pytest.raises(ConfigError, match="Did you mean 'name'"):
        acts_as_agent(sees=["nme"])(models.Customer)


@pytest.mark.parametrize(
    "options",
    [
        {"sees": "status"},
        {"reads": ["orders"]},
        {"reads": {"orders": "id"}},
        {"reads": {"orders": []}},
        {"mask": "card"},
        {"audit": "yes"},
    ],
)
def test_a_wrong_shape_shows_at_once(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        AgentConfig(**options)


def test_an_agent_has_no_row():
    @tool(confirm=True, preview=True)
    def pay() -> None: ...

    class Clerk(Agent):
        @tool(confirm=True, preview=True)
        def pay(self) -> None: ...

    with pytest.raises(ConfigError, match="option of rows"):
        Agent(audit=True)
    for agent in (Agent(model="test", tools=[pay]), Clerk(model="test")):
        with pytest.raises(ConfigError, match="needs a method of a row"):
            agent.ask("Pay")


def test_a_preview_needs_an_approval(one_shop):
    with pytest.raises(ConfigError, match="confirm="):
        one_shop.doing(lambda ticket: None, preview=True).ask("Act")
    with pytest.raises(ConfigError, match="needs preview=True"):
        tool(generated=["refunds.text"])
    with pytest.raises(ConfigError, match="must be a list"):
        tool(preview=True, generated="refunds.text")


@pytest.mark.parametrize("option", ["preview", "deferred"])
def test_a_switch_of_a_tool_takes_no_function(option):
    with pytest.raises(ConfigError, match=f"{option} must be True or False"):
        tool(confirm=True, **{option: lambda row, cents: cents > 100})


def test_a_wrong_generated_column(one_shop):
    with pytest.raises(
        ConfigError, match=r"the tool act of Ticket .* Did you mean 'refunds\.text'"
    ):
        one_shop.doing(lambda ticket: None, confirm=True, preview=True, generated=["refunds.txt"])
