"""Recall for one owner as the table grows, against the cost of a plain turn."""

import random
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from statistics import median
from typing import Any

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from sqlalchemy import create_engine, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from benchmarks import BrokenRun
from benchmarks.lab import Lab
from benchmarks.report import Report, Table, figure
from sa_agent import Recall, acts_as_agent

ROWS_PER_OWNER, MESSAGES_PER_ROW = 4, 250
PER_OWNER = ROWS_PER_OWNER * MESSAGES_PER_ROW
WORDS = [f"word{rank}" for rank in range(1, 20_001)]
ZIPF = list(accumulate(1 / (rank + 20) for rank in range(1, 20_001)))
ROUNDS = 60


def sentence(words: int, chance: random.Random) -> str:
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=words))


_chance = random.Random(0)
VECTORS = [[_chance.gauss(0, 1) for _ in range(384)] for _ in range(4096)]


def embed(texts: list[str]) -> list[list[float]]:
    """Costs next to nothing, so that the figures leave the embedding of the query aside."""
    return [VECTORS[zlib.crc32(text.encode()) % len(VECTORS)] for text in texts]


def declare(lab: Lab) -> tuple[Any, dict[str, Any]]:
    base: Any = type("Base", (DeclarativeBase,), {})
    provider = OpenAIProvider(base_url=lab.model_url(), api_key="none")
    options = {"model": OpenAIChatModel("bench", provider=provider), "history": "table"}

    def model(name: str, recall: Recall | None) -> Any:
        @acts_as_agent(**options, window=20, owner="customer_id", recall=recall)
        class Chat(type(f"Base_{name}", (base,), {"__abstract__": True})):  # type: ignore[misc]
            __tablename__ = name
            __module__ = name
            id: Mapped[int] = mapped_column(primary_key=True)
            customer_id: Mapped[int] = mapped_column(index=True)

        return Chat

    kinds = {"plain": None, "words": Recall(), "hybrid": Recall(embed, dimensions=384)}
    return base, {name: model(name, recall) for name, recall in kinds.items()}


def fill(session: Session, cls: Any, owners: range) -> None:
    for owner in owners:
        chance = random.Random(owner)
        for _ in range(ROWS_PER_OWNER):
            session.add(row := cls(customer_id=owner))
            session.commit()
            roles = ["user", "assistant"] * (MESSAGES_PER_ROW // 2)
            row.agent.add({"role": role, "text": sentence(30, chance)} for role in roles)


def time_each(actions: dict[str, Callable[[], None]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(ROUNDS):
        for name in random.sample(list(actions), len(actions)):
            began = time.perf_counter()
            actions[name]()
            times[name].append(time.perf_counter() - began)
    return {name: median(taken) for name, taken in times.items()}


def grow(lab: Lab) -> Iterator[tuple[int, dict[str, float]]]:
    engine, chance = create_engine(lab.new_database().url), random.Random(1)
    base, models = declare(lab)
    base.metadata.create_all(engine)

    def turn() -> None:
        with Session(engine) as session:
            session.get_one(models["plain"], 1).ask(sentence(25, chance))

    def recall(cls: Any) -> None:
        with Session(engine) as session:
            hits = session.get_one(cls, 1).agent.recall(sentence(8, chance))
        if len(hits) != 10 or max(hit.row_key for hit in hits) > ROWS_PER_OWNER:
            raise BrokenRun("Recall did not give ten hits of its own owner.")

    with Session(engine) as session:
        # An owner of this size is compared exactly, so it would only slow the seeding.
        session.execute(text("DROP INDEX ix_hybrid_agent_vectors_hnsw_384"))
        fill(session, models["plain"], range(1))
    filled = 0
    for size in (2_000, 5_000) if lab.quick else (10_000, 100_000):
        with Session(engine) as session:
            for name in ("words", "hybrid"):
                fill(session, models[name], range(filled, size // PER_OWNER))
        filled = size // PER_OWNER
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text("VACUUM ANALYZE"))
        recalls = {name: partial(recall, models[name]) for name in ("words", "hybrid")}
        yield size, time_each({"turn": turn, **recalls})
    engine.dispose()


def measure(lab: Lab) -> Report:
    rows = []
    for size, times in grow(lab):
        ratios = [times[name] / times["turn"] for name in ("words", "hybrid")]
        rows.append(
            [f"{size:,}", *(figure(1000 * time) for time in times.values()), *map(figure, ratios)]
        )
    header = ["messages", "turn, ms", "words, ms", "hybrid, ms", "words / turn", "hybrid / turn"]
    title = f"One owner's {PER_OWNER:,} messages, by the size of the whole table:"
    return Report([Table(title, header, rows)])
