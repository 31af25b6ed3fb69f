from sa_agent import Recall

from .helpers import found, said

DAYS = ["2023-05-08", "2023-08-05", "2024-05-08", "2024-11-20"]


def ordered(table_app, embedder):
    ticket = table_app.ticket(recall=Recall(embedder, languages=["en", "de", "ru"]))
    # Not in order, as imports may be.
    ticket.agent.add(said(f"I ordered w{at}", created_at=DAYS[at])[0] for at in (3, 0, 2, 1))
    return ticket


def test_a_day_or_a_month_picks_what_was_said_then(table_app, embedder):
    ticket = ordered(table_app, embedder)
    dates = {
        **dict.fromkeys(["on 8 May 2023", "on May 8th, 2023", "2023-05-08", "am 8.5.2023"], 0),
        **dict.fromkeys(
            ["in August", "5th of Aug", "im August 2023", "в августе", "on 1 August"], 1
        ),
        **dict.fromkeys(["in May 2024", "8. Mai 2024", "on 5/8/2024", "on 8/5/2024"], 2),
        **dict.fromkeys(["last November", "Nov 20"], 3),
    }
    firsts = {date: found(ticket, f"What did I order {date}?") for date in dates}
    assert firsts == {date: [f"I ordered w{at}"] for date, at in dates.items()}


def test_a_text_that_speaks_of_a_date_is_found_by_that_date_alone(sqlite):
    ticket = ordered(sqlite, None)
    ticket.agent.add(said("We must talk about the concert on 14 November 2023"))
    assert found(ticket, "What did we talk about in August?") == ["I ordered w1"]
    assert found(ticket, "What did I say on 8 May 2023?") == ["I ordered w0"]
    assert found(ticket, "2023-05-08", 5, min_relevance=0.5) == ["I ordered w0"]
    assert "concert" in found(ticket, "What is on 14 November 2023?")[0]


def test_what_only_looks_like_a_date(sqlite):
    ticket = ordered(sqlite, None)
    for query in ("May I?", "ask April or August", "8 lamps", "INV-2023-05", "31 February 0001"):
        assert ticket.agent.recall(query, min_relevance=0.2) == []
