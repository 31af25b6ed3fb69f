"""Evidence recall@10 on a folder of LoCoMo conversations, which the project does not ship.

    python -m benchmarks.locomo FOLDER [EMBEDDER]

Each JSON file has ``messages`` for ``add()``, each with an ``id`` in its metadata, and
``questions``, each with its ``question`` and the ids that are its ``evidence``.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from sa_agent import Recall, acts_as_agent


def conversations(folder: Path, embedder: Any) -> Iterator[tuple[str, Any, list[dict[str, Any]]]]:
    """The name of each file, an agent that was told its messages, and its questions."""

    class Base(DeclarativeBase):
        pass

    @acts_as_agent(history="table", recall=Recall(embedder))
    class Chat(Base):
        __tablename__ = "chats"
        id: Mapped[int] = mapped_column(primary_key=True)

    Base.metadata.create_all(engine := create_engine("sqlite://"))
    with Session(engine) as session:
        for path in sorted(folder.glob("*.json")):
            data = json.loads(path.read_bytes())
            session.add(chat := Chat())
            session.commit()
            agent = chat.agent  # type: ignore[attr-defined]
            agent.add(data["messages"])
            yield path.stem, agent, data["questions"]


def share_found(agent: Any, question: dict[str, Any]) -> float:
    found = {hit.metadata.get("id") for hit in agent.recall(question["question"], k=10)}
    return len(found.intersection(question["evidence"])) / len(set(question["evidence"]))


def main(folder: str, embedder: str | None = None) -> None:
    every: list[float] = []
    for name, agent, questions in conversations(Path(folder), embedder):
        every += (shares := [share_found(agent, question) for question in questions])
        print(f"{name}: {mean(shares):.3f}")
    if not every:
        sys.exit(f"{folder} has no JSON file with questions.")
    print(f"{len(every)} questions: {mean(every):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:3]) if sys.argv[1:] else sys.exit(__doc__)
