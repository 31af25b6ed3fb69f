"""What an embedder is called, and what its name says about how to address it."""

from __future__ import annotations

import re

from ...config import Recall
from ...state.encoding import digest

_LONGEST_NAME = 150
_INSTRUCTION = "Instruct: Given a question, retrieve passages that answer it\nQuery: "
# From the models' own cards. Cohere, Google, Voyage and Bedrock are told by a parameter instead.
_PREFIXES = (
    (r"e5-.*instruct|qwen3-embedding", (_INSTRUCTION, "")),
    (r"\be5-(small|base|large)", ("query: ", "passage: ")),
    (r"nomic-embed-text", ("search_query: ", "search_document: ")),
    (r"embeddinggemma", ("task: search result | query: ", "title: none | text: ")),
    (r"arctic-embed(2|-\w+-v2)", ("query: ", "")),
    (
        r"bge-\w+-en|mxbai-embed-large|arctic-embed",
        ("Represent this sentence for searching relevant passages: ", ""),
    ),
)


def name_of(recall: Recall) -> str:
    """What is recorded beside each vector, since two embedders' vectors cannot be compared."""
    plain, (_, prefix) = plain_name_of(recall), prefixes_of(recall)
    return _storable(f"{plain}+{digest(prefix)[:6]}") if prefix else plain


def plain_name_of(recall: Recall) -> str:
    """Of vectors that were made with no prefix. They serve until `reindex` replaces them."""
    embedder = recall.embedder
    function = getattr(embedder, "__qualname__", type(_model(embedder)).__qualname__)
    return _storable(recall.embedder_name or _model_name(embedder) or function)


def prefixes_of(recall: Recall) -> tuple[str, str]:
    """For a query and for a passage. A function is given its texts as they are, unless told."""
    if recall.prefixes is not None:
        return recall.prefixes
    name = (_model_name(recall.embedder) or "").lower()
    if name.startswith("sentence-transformers:") and "e5-" not in name:
        return "", ""  # that library adds the prompts that come with a model, and e5 has none
    return next((pair for pattern, pair in _PREFIXES if re.search(pattern, name)), ("", ""))


def _model(embedder: object) -> object:
    """Pydantic AI's ``Embedder`` wraps one."""
    return getattr(embedder, "model", None) if hasattr(embedder, "embed_query_sync") else embedder


def _model_name(embedder: object) -> str | None:
    model = _model(embedder)
    if hasattr(model, "model_name"):
        return f"{getattr(model, 'system', 'fastembed')}:{model.model_name}"
    return model if isinstance(model, str) else None


def _storable(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME and name.isascii() else digest(name)
