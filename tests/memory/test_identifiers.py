import pytest

from sa_agent import Recall

from .helpers import FILLER, found, said, shown, told

# What is asked for, how a text has it, and its near misses.
CASES = [
    (
        "INV-2024-0042",
        "inv\u20112024\u20110042,",
        ["INV-2023-0042", "INV-2024-0043", "INV-2024-0042-B"],
    ),
    (
        "anna.berg@example.com",
        "<Anna.Berg@example.com>",
        ["berg.anna@example.com", "x.anna.berg@example.com"],
    ),
    ("10.1.11.1", "10.1.11.1:8080", ["10.11.1.1", "10.1.11.12"]),
    ("555-0134", "555 0134", ["0134 555", "555 0143"]),
    ("AB-12-CD", "https://example.com/cars/AB-12-CD.pdf", ["CD-12-AB", "AB-12"]),
    ("12-345", "12-345", ["345-12"]),
    ("12 Baker Street", "12 Baker St,", ["21 Baker Street, flat 12", "112 Baker Street"]),
    ("Bahnhofstraße 3", "Bahnhofstr. 3", ["Bahnhofstraße 31, Stock 3"]),
    ("\u0417\u0410\u041a-77-0042", "\u0437\u0430\u043a-77-0042", ["\u0421\u0427\u0422-77-0042"]),
    ("#48213", '{"order":48213}', ["48231", "4821"]),
    ("max_retries", "max_retries=3", ["retries_max", "max retries"]),
]


def test_a_whole_identifier_comes_before_its_near_misses(table_app, embedder):
    ticket = table_app.ticket(recall=Recall(embedder))
    long = "{} was mentioned once, in passing, during a long and rambling account of the week"
    ticket.agent.add(item for _, has, _ in CASES for item in [*FILLER, *said(long.format(has))])
    told(ticket, *(f"{miss} is paid" for *_, misses in CASES for miss in misses))
    for asked, has, _ in CASES:
        assert found(ticket, asked) == found(ticket, f"Is {asked} paid?") == [long.format(has)]


def test_one_among_more_near_misses_than_are_read(sqlite, embedder):
    ticket = sqlite.ticket(recall=Recall(embedder, chunk=10_000), window=0)
    ticket.agent.add(said("lorem ipsum " * 400 + "INV-2024-0042 was refunded " + "dolor " * 400))
    ticket.agent.add(said(*(f"INV-2024-0042-{n} is paid" for n in range(300))))
    assert "INV-2024-0042 was refunded" in shown(sqlite, ticket, "Is INV-2024-0042 paid?")[0]


def test_one_that_is_in_every_message_decides_nothing(sqlite):
    ticket = told(sqlite.ticket(recall=Recall()), "The parcel goes to Porto")
    ticket.agent.add(said(*(f"Re: TCK-7731 topic t{n}" for n in range(30))))
    assert found(ticket, "Re: TCK-7731 where does the parcel go?") == ["The parcel goes to Porto"]


@pytest.mark.parametrize("amount", ["10:30", "19.99", "2024", "250ml", "3rd", "5000", "30-day"])
def test_an_amount_or_a_time_is_only_a_word(sqlite, amount):
    ticket = told(sqlite.ticket(recall=Recall()), "The dentist is in Elm Road", f"It was {amount}")
    assert found(ticket, f"Is the dentist in Elm Road, {amount}?") == ["The dentist is in Elm Road"]


@pytest.mark.parametrize("written", ["DE89 3704 0044 0532 0130 00", "SW1A 1AA", "ORD-48213-B"])
def test_it_is_found_without_its_spaces_and_dashes(sqlite, written):
    ticket = told(sqlite.ticket(recall=Recall()), f"Use {written} please", "Lovely weather")
    assert found(ticket, written.replace(" ", "").replace("-", "")) == [f"Use {written} please"]


def test_one_that_nobody_has_mentioned_brings_no_others(sqlite):
    ticket = told(sqlite.ticket(recall=Recall(), window=0), "ORD-48213-B", "ana@example.com")
    assert shown(sqlite, ticket, "ORD-99999-B") == shown(sqlite, ticket, "bob@example.com") == []
