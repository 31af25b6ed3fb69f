import hashlib
import json
import re
from datetime import UTC, datetime, timedelta

from sqlalchemy import select

SYNONYMS = {"automobile": "car", "puppy": "dog"}


def bag_of_words(texts):
    """An embedder that knows two synonyms."""
    vectors = [[0.0] * 384 for _ in texts]
    for vector, words in zip(vectors, texts, strict=True):
        for word in re.findall(r"\w+", words.lower()):
            vector[int(hashlib.md5(SYNONYMS.get(word, word).encode()).hexdigest(), 16) % 384] += 1
    return vectors


def said(*texts, **more):
    return [{"role": "user", "text": text, **more} for text in texts]


FILLER = said(*(f"chatter number n{n}" for n in range(6)))


def found(row, query, k=1, **options):
    return [hit.text for hit in row.agent.recall(query, k, **options)]


def everything_stored(app):
    with app.engine.connect() as connection:
        tables = app.Base.metadata.sorted_tables
        return {t.name: [tuple(row) for row in connection.execute(select(t))] for t in tables}


def told(row, *texts):
    """Say each a month after the last, followed by two messages that say nothing."""
    start = datetime(2022, 1, 1, tzinfo=UTC)
    row.agent.add(
        item
        for at, text in enumerate(texts)
        for item in said(text, "Ok", "Fine", created_at=start + timedelta(days=30 * at))
    )
    return row


def shown(app, row, prompt):
    """The texts that are quoted to the model for this prompt."""
    row.ask(prompt)
    blocks = [text for text in app.sent if text.startswith("[Quoted")]
    return [json.loads(line)["text"] for block in blocks for line in block.splitlines()[1:]]
