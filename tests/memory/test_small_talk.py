"""What a prompt is about, if anything."""

import pytest

from sa_agent import ConfigError, InputError, Recall

from .helpers import FILLER, bag_of_words, found, said, shown, told

PRIVATE = [
    "Thankfully my son was not hurt in the accident.",
    "Thanks, the biopsy is on Monday.",
    "Good morning, I got the divorce papers. How are you? 👍",
    "I still have a question, for tomorrow. Ich habe eine Frage zur Scheidung. Завтра суд.",
    "Hi Ana, ok, yes, it is no great help that I see a therapist.",
    "Danke, meine Mutter ist gestorben. Спасибо, я болею. 谢谢，我生病了。",
]
SMALL_TALK = [
    *("Thanks", "thanks!", "Thank You", "THANKS A LOT", "Thanks for your help", "Thanks, Ana"),
    *("ok", "Ok, great", "Yes", "no", "Got it", "I see", "Sounds good 👍", "🙏", "lol", "hmm"),
    *("Hi", "Hi Ana!", "Good morning", "How are you?", "Have a nice day", "See you later", "..."),
    *("Danke schön!", "Wie geht es Ihnen?", "Большое спасибо", "谢谢", "That's all, bye"),
    *("Are you still there?", "All set, thanks", "До завтра", "Ich habe eine Frage"),
]  # fmt: skip


@pytest.mark.parametrize("embedder", [None, bag_of_words], ids=["words", "hybrid"])
def test_small_talk_recalls_nothing(sqlite, embedder):
    recall = Recall(embedder, languages=["en", "de", "ru"])
    ticket = told(sqlite.ticket(recall=recall, window=0), *PRIVATE)
    assert {prompt: hits for prompt in SMALL_TALK if (hits := shown(sqlite, ticket, prompt))} == {}
    assert found(ticket, "Thanks") == found(ticket, "Good morning, how are you?") == []
    assert shown(sqlite, ticket, "Thanks! When is the biopsy?")[0] == PRIVATE[1]


def test_a_courtesy_beside_a_question_brings_nothing_of_its_own(sqlite):
    ticket = told(sqlite.ticket(recall=Recall(), window=0), *PRIVATE, "The parcel goes to Porto")
    for prompt in ("Good morning, where is the parcel?", "where is my parcel thanks"):
        assert set(shown(sqlite, ticket, prompt)).isdisjoint(PRIVATE)
        assert "Porto" in sqlite.sent[0]


MEANT = {
    "Who is Will?": "Will is my brother-in-law",
    "where is my will": "the notary keeps my will",
    "Who works in IT?": "Dana is in IT",
    "Do I like The Who?": "I saw The Who in Leeds",
    "what about vitamin d": "I take vitamin D at noon",
    "is it size s": "The coat is size S",
    "How much was the fine?": "The fine was 40 euros",
    "Have I been to the US?": "I grew up in the US",
    'When did I say "thanks"?': "He never says thanks",
    "When was I in Nice?": "We went to Nice on holiday",
    "to be or not to be": "To be, or not to be",
}
RIVALS = ["I take vitamin C at dawn", "The hat is size M", "Tell us about it, who knows"]


def test_a_common_word_counts_where_it_is_plainly_meant(table_app, embedder):
    ticket = table_app.ticket(recall=Recall(embedder))
    ticket.agent.add(item for text in [*MEANT.values(), *RIVALS] for item in [*said(text), *FILLER])
    firsts = {query: found(ticket, query, 2) for query in MEANT}
    assert {query: hits for query, hits in firsts.items() if MEANT[query] not in hits} == {}
    assert found(ticket, "what about vitamin d") == ["I take vitamin D at noon"]


def test_a_search_for_a_pleasant_word_finds_it(sqlite):
    texts = ["She wants a Hello Kitty bag", "The welcome was warm", "I need help with my job"]
    ticket = told(sqlite.ticket(recall=Recall()), *texts)
    assert [found(ticket, q) for q in ("Hello Kitty", "welcome", "help job")] == [
        [t] for t in texts
    ]
    assert found(ticket, "ok") == []


def test_relevance_means_the_same_whatever_the_query(sqlite):
    ticket = told(sqlite.ticket(recall=Recall()), "My parrot eats walnuts", "I own a red bicycle")

    def relevance(query):
        return round(ticket.agent.recall(query, 1)[0].relevance, 2)

    assert [relevance("parrot"), relevance("Is my bicycle red?")] == [1, 1]
    assert [relevance("parrot cage"), relevance("red wine")] == [0.5, 0.5]
    assert relevance("I sold the piano and moved house. What does my parrot eat?") == 1
    assert found(ticket, "red wine", min_relevance=0.6) == []


@pytest.mark.parametrize(("options", "hits"), [({}, 0), ({"min_relevance": 0}, 1)])
def test_one_chance_word_is_not_enough_to_be_shown(sqlite, options, hits):
    ticket = told(sqlite.ticket(recall=Recall(k=1, **options), window=0), "My son broke his arm")
    prompt = "Explain why the chair's left arm squeaks whenever somebody heavy leans backwards"
    assert len(shown(sqlite, ticket, prompt)) == hits


def test_an_embedder_finds_nothing_relevant_to_another_subject(sqlite):
    recall = Recall("fastembed:Xenova/all-MiniLM-L6-v2")
    ticket = told(sqlite.ticket(recall=recall, window=0), *PRIVATE[:5], "I drive an old Volvo")
    assert shown(sqlite, ticket, "Convert 12 inches to centimetres") == []
    assert shown(sqlite, ticket, "Which car have I got?")[0] == "I drive an old Volvo"


@pytest.mark.parametrize("embedder", [None, bag_of_words], ids=["words", "hybrid"])
def test_min_score_keeps_its_scale(sqlite, embedder):
    """BM25 and the sum of two z-scores, as the first release gave them for these texts."""
    ticket = sqlite.ticket(recall=Recall(embedder))
    ticket.agent.add(
        [*FILLER, *said("my parrot eats walnuts"), *said(*(f"o{n} p" for n in range(20)))]
    )
    [hit] = ticket.agent.recall("parrot walnuts", 1)
    assert hit.score == pytest.approx(9.06 if embedder else 5.64, rel=0.15)
    assert found(ticket, "parrot walnuts", 10, min_score=4) == [hit.text]


def test_mistakes_are_named(sqlite):
    with pytest.raises(ConfigError, match="min_relevance is from 0 to 1, not 2"):
        Recall(min_relevance=2)
    with pytest.raises(ConfigError, match="min_relevance is from 0 to 1, not True"):
        Recall(min_relevance=True)
    with pytest.raises(ConfigError, match=r"prefixes are two texts, .* not 'q:'"):
        Recall(prefixes="q:")
    agent = sqlite.ticket(recall=Recall()).agent
    with pytest.raises(InputError, match="min_relevance is from 0 to 1"):
        agent.recall("parrot", min_relevance="high")
    with pytest.raises(InputError, match="metadata must be a dict"):
        agent.recall("parrot", metadata="web")
