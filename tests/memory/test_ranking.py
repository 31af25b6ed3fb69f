"""Recall of the evidence on a small model-labelled conversation, as a guard against regressions."""

import re
from pathlib import Path

import pytest

from sa_agent import Recall


def load():
    messages, evidence, questions = [], {}, {}
    for line in (Path(__file__).parent / "conversation.txt").read_text("utf-8").splitlines():
        if line.startswith("="):
            day = line[2:]
        elif line.startswith("?"):
            _, tag, question = line.split(" ", 2)
            questions[question] = evidence[tag]
        elif said := re.fullmatch(r"(\w+): (?:\[(\w+)\] )?(.*)", line):
            messages.append({"role": "user", "name": said[1], "text": said[3], "created_at": day})
            evidence[said[2]] = len(messages)
    return messages, questions


@pytest.mark.parametrize("kind", ["sqlite-table", "psycopg-table", "pymysql-table", "mysql8-table"])
@pytest.mark.parametrize(
    ("embedder", "least"),
    [(None, 24), ("fastembed:Xenova/all-MiniLM-L6-v2", 25)],
    ids=["words", "hybrid"],
)
def test_the_evidence_is_in_the_top_three(make_app, kind, embedder, least):
    messages, questions = load()
    agent = make_app(kind).ticket(recall=Recall(embedder)).agent
    agent.add(messages)
    missed = [
        question
        for question, seq in questions.items()
        if seq not in [hit.message.seq for hit in agent.recall(question, 3)]
    ]
    assert len(questions) == 29
    assert len(questions) - len(missed) >= least, missed
