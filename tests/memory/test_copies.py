"""Texts that say the same take one place."""

import pytest

from sa_agent import Recall

from .helpers import FILLER, found, said, shown, told

ANSWER = "The wifi password at the cabin is heron-77."
ASKED = [
    *("What is the wifi password?", "what's the wifi password", "Sorry, the wifi password again?"),
    *("Remind me of the wifi password please", "WHAT IS THE WIFI PASSWORD??"),
    *("Do you have the wifi password?", "Hi! What was the wifi password?", "Wifi password?"),
]  # fmt: skip


def test_a_question_that_is_asked_in_many_ways_leaves_room_for_its_answer(table_app, embedder):
    ticket = told(table_app.ticket(recall=Recall(embedder, k=3), window=2), ANSWER, "Call me")
    for at, prompt in enumerate(ASKED):
        table_app.script(f"I will look into case {at} for you, as Support promised.")
        assert shown(table_app, ticket, prompt)[0] == ANSWER
    assert len(set(found(ticket, ASKED[0], 10)) & set(ASKED)) == 1


def test_many_replies_that_do_not_answer_leave_room_too(sqlite, embedder):
    ticket = told(sqlite.ticket(recall=Recall(embedder), window=0), ANSWER)
    for n in range(60):
        reply = {"role": "assistant", "text": f"Ask desk {n} for the wifi password."}
        ticket.agent.add([*said(ASKED[n % len(ASKED)]), reply])
    assert ANSWER in shown(sqlite, ticket, ASKED[0])


def test_hundreds_of_copies_hide_nothing(table_app, embedder):
    ticket = told(table_app.ticket(recall=Recall(embedder)), ANSWER)
    ticket.agent.add(said(*["wifi password", "One moment."] * 250))
    hits = found(ticket, "wifi password", 4)
    assert (ANSWER in hits, len(set(hits))) == (True, len(hits))


def test_hundreds_of_wordings_hide_nothing(table_app, limits):
    limits(passages_read=0)
    ticket = told(table_app.ticket(recall=Recall()), ANSWER)
    ticket.agent.add(said(*(f"wifi password, try {n}?" for n in range(300))))
    assert found(ticket, "wifi password") == [ANSWER]


LETTER = (
    "Dear customer, your order {} has left our warehouse today and should reach you within three "
    "working days, so please make sure that somebody is at home to sign for the parcel"
)


@pytest.mark.parametrize(
    ("one", "other", "places"),
    [
        ("The parcel is late.", "the parcel is late", 1),
        ("The parcel is late", "Hello, the parcel is late again, sorry", 1),
        (LETTER.format(""), LETTER.format("finally"), 1),
        (LETTER.format("1041"), LETTER.format("1042"), 2),
        (LETTER.format("for Ana"), LETTER.format("for Ben"), 2),
        (LETTER.format(""), LETTER.format("never"), 2),
        (LETTER.format("of peanuts"), LETTER.format("of shellfish"), 2),
        (LETTER.format("of peanuts"), LETTER.format(""), 2),
        ("Where is parcel 4411 with the lamp?", "Where is parcel 5522 with the lamp?", 2),
        ("Can the parcel go from Rome to Oslo?", "Can the parcel go from Oslo to Rome?", 2),
        ("The parcel weighs 1.5 kg", "The parcel weighs 1-5 kg", 2),
        ("The parcel is insured", "The parcel is not insured", 2),
        ("The parcel comes before noon", "The parcel comes after noon", 2),
        ("A parcel from Rome to Oslo", "A parcel from Oslo to Rome", 2),
        ("The parcel cost $40", "The parcel cost €40", 2),
        ("Keep the parcel at 5 degrees", "Keep the parcel at -5 degrees", 2),
    ],
    ids=range(16),
)
def test_what_is_a_copy(sqlite, one, other, places):
    ticket = told(sqlite.ticket(recall=Recall()), one, other)
    hits = [text for text in found(ticket, "parcel", 10) if "parcel" in text]
    assert (len(hits), other in hits) == (places, True)


def test_the_newest_copy_stands_for_all_unless_a_day_is_named(sqlite):
    ticket = told(sqlite.ticket(recall=Recall()), *["I ran along the river"] * 3)
    assert [hit.created_at.month for hit in ticket.agent.recall("river", 1)] == [3]
    assert str(ticket.agent.recall("river on 31 January", 1)[0].created_at.date()) == "2022-01-31"


def test_two_speakers_are_two_facts(sqlite):
    ticket = sqlite.ticket(recall=Recall())
    ticket.agent.add(
        [*said("I love hiking", name="Ana"), *FILLER, *said("I love hiking", name="Ben")]
    )
    assert {hit.message.name for hit in ticket.agent.recall("hiking", 2)} == {"Ana", "Ben"}
