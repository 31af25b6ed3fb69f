"""Pydantic AI's embedding models. Importing this module imports Pydantic AI."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from pydantic_ai import Embedder, UserError
from pydantic_ai.embeddings import infer_embedding_model

from ..core.compat import share
from ..errors import ConfigError


def hosted(choice: Any) -> Embedder:
    model = choice.model if isinstance(choice, Embedder) else choice
    if isinstance(model, str):
        model = _named(model)
    share(model)
    return choice if isinstance(choice, Embedder) else Embedder(model)


@lru_cache(maxsize=16)
def _named(name: str) -> Any:
    try:
        return infer_embedding_model(name)
    except (ImportError, UserError, ValueError) as error:
        cause = str(error).replace("pydantic-ai-slim[openai]", "sa-agent[openai]")
        raise ConfigError(f"The embedder {name!r} cannot be used. {cause}") from error
