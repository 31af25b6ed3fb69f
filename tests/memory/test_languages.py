import pytest
import snowballstemmer
from sqlalchemy.orm import DeclarativeBase

from sa_agent import ConfigError, Recall
from sa_agent.languages import STEMMERS
from tests.support.apps import declare

from .helpers import FILLER, bag_of_words, found, said, told

# Model-written. Each question has its answer's key word in another form.
CASES = {
    "de": {
        "Was ist mit der Wohnung?": "Wir haben beide Wohnungen verkauft.",
        "Wie heißt mein Hund?": "Unsere Hunde sind Bello und Rex.",
        "Wo ist das Buch?": "Die Bücher liegen im Keller.",
        "Ist meine Rechnung offen?": "Die Rechnungen sind bezahlt.",
    },
    "es": {
        "¿Dónde trabajo?": "Llevo dos años trabajando en un banco.",
        "¿Qué compré?": "Ayer compramos una nevera.",
        "¿Cuál es mi direccion?": "Las direcciones están en la ficha.",
    },
    "ru": {
        "Что с квартирой?": "Мы продали обе квартиры в Казани.",
        "Можно съесть орех?": "У него аллергия на орехи.",
        "Где мои деньги?": "С деньгами всё в порядке.",
    },
    "fr": {
        "Où est mon cheval ?": "Les chevaux sont au pré.",
        "Et le thé ?": "Je bois du thé vert.",
    },
    "fi": {"Missä on talo?": "Asumme punaisessa talossa."},
    "tr": {"KİTAP nerede?": "Kitapları rafa koydum."},
    "el": {"Πού είναι ο δρόμος;": "Οι δρόμοι είναι κλειστοί."},
    "ar": {"أين الكتاب؟": "اشتريت كِتَابًا جديدا"},
}


@pytest.mark.parametrize("language", CASES)
def test_a_word_is_found_in_its_other_forms(sqlite, language):
    cases = CASES[language]
    ticket = told(sqlite.ticket(recall=Recall(languages=language)), *cases.values())
    assert {query: found(ticket, query) for query in cases} == {q: [a] for q, a in cases.items()}


def test_one_languages_common_word_is_anothers_subject(table_app):
    texts = ["My cat may die", "The war ended", "Das Paket war beschädigt", "Two invoices are open"]
    ticket = table_app.ticket(recall=Recall(languages=["en", "de"]))
    ticket.agent.add(item for text in texts for item in [*said(text), *FILLER])
    queries = ["Who will die?", "When did the war end?", "Wo waren die Pakete?", "my invoice"]
    assert [found(ticket, query) for query in queries] == [[text] for text in texts]


def test_every_language_of_snowballs_is_taken(sqlite):
    variants = {"porter", "dutch_porter", "earlymodernenglish"}
    assert set(snowballstemmer.algorithms()) - variants == set(STEMMERS.values())
    ticket = told(sqlite.ticket(recall=Recall(languages=[*STEMMERS, "ja"])), "Zeppelins", "Жильё")
    assert (found(ticket, "zeppelin"), found(ticket, "жильём")) == (["Zeppelins"], ["Жильё"])
    assert found(ticket, "Kiitos, ačiū, köszönöm, धन्यवाद") == []


def test_how_languages_are_named():
    assert Recall(languages=["de-AT", "English", "pt_BR", "nb", "DE"]).languages == (
        "de",
        "en",
        "no",
        "pt",
    )
    with pytest.raises(ConfigError, match=r"no language 'xx'. It has ar, ca, cs"):
        Recall(languages=["en", "xx"])
    for wrong in ([], None, 7):
        with pytest.raises(ConfigError, match="must be a list"):
            Recall(languages=wrong)


@pytest.mark.parametrize("read_up_to", [0, 2000])
def test_reindex_follows_a_new_language_and_keeps_the_vectors(table_app, limits, read_up_to):
    limits(passages_read=read_up_to)
    app, embedded = table_app, []

    def embed(texts):
        embedded.extend(texts)
        return bag_of_words(texts)

    ticket = app.ticket(recall=Recall(embed, dimensions=384))
    ticket.agent.add(said("Beide Wohnungen", metadata={"a": 1}))
    ticket.agent.note("Viele Rechnungen", key="bills")
    app.close_sessions()
    Base = type("Base", (DeclarativeBase,), {})
    recall = Recall(embed, dimensions=384, languages=["de"])
    app.Ticket, _ = declare(Base, "table", model=app.model, recall=recall)
    agent = app.load().agent

    def relevances(*queries):
        return [round(agent.recall(query, 1)[0].relevance) for query in queries]

    assert relevances("Wohnungen", "Wohnung", "Rechnung") == [1, 0, 0]
    embedded.clear()
    assert (agent.reindex(), agent.reindex(), embedded) == (2, 0, [])
    assert relevances("Wohnungen", "Wohnung", "Rechnung") == [1, 1, 1]
    assert agent.remove_note("bills")
    if app.dialect == "sqlite":
        fts = "tickets_agent_passages_fts"
        app.sql(f"INSERT INTO {fts} ({fts}, rank) VALUES ('integrity-check', 1)")
