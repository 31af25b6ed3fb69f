import pytest

from examples import finance
from sa_agent.memory.text.terms import terms_of
from sa_agent.testing import call, use_model
from tests.support.apps import StrictModel, new_database


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_finance_assistant_is_sent_all_three_layers(database, postgres_url):
    model = StrictModel(
        *(call("remember", key="currency", value="EUR"), "Euros it is."),
        *(call("set_goal", name="emergency fund", amount=6000), "Saved."),
        "That is a big step.",
        *(call("list_goals"), "Let us work it out."),
    )
    with new_database(postgres_url) as url, use_model(finance.Chat, model):
        answer = finance.main("any", "sqlite://" if database == "sqlite" else url)

    last = model.requests[-1]
    quoted, prompt, _ = last.texts
    assert answer == "Let us work it out."
    assert '{"currency":"EUR"}' in last.instructions
    assert last.results == [{"emergency fund": 6000}]
    assert finance.REMARK in quoted
    assert set(terms_of(prompt)).isdisjoint(terms_of(finance.REMARK)), "words alone would find it"
