import json

import pytest

from sa_agent import Recall

from .helpers import FILLER, found, said, shown, told

CASES = [
    (
        "My address is 12 Baker Street.",
        "I moved, so my new address is 98 Elm Road in Leeds.",
        "What is my address?",
    ),
    (
        "My address is 12 Baker Street.",
        "My address is the blue house behind Mill Lane.",
        "Where is my address?",
    ),
    (
        "I work at Acme.",
        "I left Acme in spring and work at a bakery these days.",
        "Where do I work?",
    ),
    (
        "The meeting is on Tuesday.",
        "Sorry for the late notice, the meeting moved to Thursday.",
        "When is the meeting?",
    ),
    (
        "My favourite colour is blue.",
        "Actually, green has become my favourite colour.",
        "My favourite colour?",
    ),
    (
        "I am allergic to nuts.",
        "Good news from the clinic: I am no longer allergic to nuts.",
        "Am I allergic to nuts?",
    ),
    (
        "Meine Adresse ist Bahnhofstraße 3.",
        "Wir sind umgezogen, die neue Adresse lautet Am Markt 9.",
        "Wie ist meine Adresse?",
    ),
]


@pytest.mark.parametrize(("old", "new", "query"), CASES, ids=range(len(CASES)))
def test_a_correction_is_first_and_what_it_corrects_second(sqlite, embedder, old, new, query):
    ticket = sqlite.ticket(recall=Recall(embedder, languages=["en", "de"]))
    told(ticket, old, *["Lovely weather"] * 3, new)
    assert found(ticket, query, 2) == [new, old]
    assert found(ticket, query) == [new]


@pytest.mark.parametrize(
    ("old", "new", "query"),
    [
        (
            "The team meeting is at 2pm.",
            "Correction: the meeting is at 4pm.",
            "When is the team meeting?",
        ),
        ("We have 12 guests coming.", "Make that 14 guests.", "How many guests are coming?"),
        (
            "My flight is on Monday.",
            "The airline wrote that the flight got pushed back.",
            "My flight?",
        ),
        (
            "I take a 500 mg dose of metformin.",
            "She increased the metformin.",
            "My metformin dose?",
        ),
        ("My phone number is 555 0101.", "New phone: 555 0199", "What is my phone number?"),
        ("My manager is Tom Becker.", "Priya took over as my manager.", "Who is my manager?"),
    ],
    ids=range(6),
)
def test_a_word_of_change_needs_only_part_of_the_subject(sqlite, old, new, query):
    ticket = told(sqlite.ticket(recall=Recall(), window=0), old, "Lovely weather", new)
    assert shown(sqlite, ticket, query) == [new, old]


def test_the_last_of_several_corrections_is_first(table_app):
    texts = ["My phone is 555 0101", "My phone is now 555 0199, at work", "My phone is 555 0101"]
    ticket = told(table_app.ticket(recall=Recall()), *texts)
    assert found(ticket, "my phone", 2) == [texts[2], texts[1]]
    ticket.agent.note("Support changed the customer's phone to a landline, 020 7946 0000")
    assert ticket.agent.recall("my phone")[0].kind == "note"


def test_a_slip_is_corrected_without_its_subject(sqlite):
    ticket = sqlite.ticket(recall=Recall(), window=0)
    ticket.agent.add([*said("The door code is 123"), {"role": "assistant", "text": "Noted"}])
    ticket.agent.add([*said("Sorry, I meant 132"), *FILLER])
    assert shown(sqlite, ticket, "door code") == ["Sorry, I meant 132", "The door code is 123"]


def test_an_embedder_finds_a_correction_in_other_words(sqlite):
    texts = [
        "I live in Berlin.",
        "Lovely weather",
        "I have moved to Hamburg.",
        "I got a new kettle",
    ]
    ticket = told(sqlite.ticket(recall=Recall("fastembed:Xenova/all-MiniLM-L6-v2")), *texts)
    assert found(ticket, "Where do I live?", 2) == [texts[2], texts[0]]


@pytest.mark.parametrize(
    "later",
    [
        {
            "role": "assistant",
            "text": "I have now sent it to the address that we had on file before",
        },
        {"role": "user", "text": "Is the address that you have for me the new one?"},
        {"role": "user", "text": "The label was too smudged for anyone to make out the address"},
        {"role": "user", "text": "Now I am looking for the address on the form, one moment"},
        {"role": "user", "text": "My address is missing from the invoice that you sent"},
        {"role": "user", "text": "My sister has moved, and her new address is lovely"},
    ],
    ids=["an echo", "a question", "a mention", "now", "the same phrase", "another's"],
)
def test_not_everything_later_is_a_correction(sqlite, later):
    ticket = told(sqlite.ticket(recall=Recall()), "My address is 12 Baker Street.")
    ticket.agent.add([*FILLER, later])
    assert found(ticket, "address") == ["My address is 12 Baker Street."]


def test_a_query_for_a_month_gets_what_held_then(sqlite):
    old, new, _ = CASES[0]
    ticket = told(sqlite.ticket(recall=Recall()), old, "Lovely weather", new)
    assert found(ticket, "What was my address in January 2022?") == [old]


def test_the_model_is_shown_when_each_was_said(sqlite):
    ticket = sqlite.ticket(recall=Recall(k=2), window=0)
    ticket.agent.add(said("My seat is 4A", created_at="2024-03-01T09:00:00Z"))
    ticket.agent.add(said("My seat is 9C", created_at="2024-03-01T18:30:05+01:00"))
    ticket.ask("Which seat?")
    assert [json.loads(line) for line in sqlite.sent[0].splitlines()[1:]] == [
        {"date": "2024-03-01", "time": "17:30:05Z", "from": "user", "text": "My seat is 9C"},
        {"date": "2024-03-01", "time": "09:00:00Z", "from": "user", "text": "My seat is 4A"},
    ]
