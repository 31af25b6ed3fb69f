"""One request to an embedder, of whatever kind."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from ...config import Recall
from ...core import compat
from ...errors import ConfigError
from ..search import Vector
from . import local
from .naming import name_of, plain_name_of, prefixes_of

InputType = Literal["query", "document"]

#: By the embedder's name: the length of its vectors, as it has lately shown.
_sizes: dict[str, int] = {}
#: By name and length: whether a provider takes ``dimensions``, once it has shown that.
_takes_dimensions: dict[tuple[str, int], bool] = {}


async def embed(recall: Recall, texts: Sequence[str], input_type: InputType) -> list[Vector]:
    """One vector of length 1 for each text."""
    name, prefix = name_of(recall), prefixes_of(recall)[input_type == "document"]
    async with asyncio.timeout(recall.timeout) as limit:
        given = await _call(recall, [prefix + text for text in texts], input_type, limit)
    made = [[float(x) for x in one] for one in given]
    lengths = [math.hypot(*values) for values in made]
    sizes = sorted({len(values) for values in made})
    is_finite = all(map(math.isfinite, lengths))
    is_even = len(sizes) == 1 and sizes[0] and recall.dimensions in (None, sizes[0])
    if len(made) != len(texts) or not is_even or not is_finite:
        raise ConfigError(
            f"The embedder {name} must give one list of {recall.dimensions or 'N'} "
            f"finite numbers a text. For {len(texts)} texts it gave {len(made)} lists, of "
            f"length {', '.join(map(str, sizes)) or 0}{'' if is_finite else ', not all finite'}."
        )
    _sizes[name], formerly = sizes[0], plain_name_of(recall)
    return [
        Vector(name, [value / (length or 1) for value in values], formerly)
        for values, length in zip(made, lengths, strict=True)
    ]


async def probe(recall: Recall) -> None:
    """Raises unless the embedder takes a text that is beyond reproach."""
    await embed(recall, ["How long is a vector?"], "document")


async def dimensions(recall: Recall) -> int:
    """As declared, or as the embedder has lately shown, so that not every row must ask it."""
    if not (recall.dimensions or name_of(recall) in _sizes):
        await probe(recall)
    return recall.dimensions or _sizes[name_of(recall)]


async def _call(
    recall: Recall, texts: list[str], input_type: InputType, limit: asyncio.Timeout
) -> Any:
    embedder = recall.embedder
    if isinstance(embedder, str) and embedder.startswith(local.LOCAL):
        limit.reschedule(None)  # it may have to be downloaded, and then it cannot be down
        embedder = await asyncio.to_thread(local.load, embedder.removeprefix(local.LOCAL))
    if hasattr(embedder, "passage_embed"):
        method = embedder.query_embed if input_type == "query" else embedder.passage_embed
        return await asyncio.to_thread(lambda: list(method(texts)))
    if callable(embedder):
        told = {"input_type": input_type} if _wants_input_type(embedder) else {}
        made = await asyncio.to_thread(embedder, texts, **told)
        return await made if inspect.isawaitable(made) else made
    return (await _ask_provider(recall, texts, input_type)).embeddings


def _wants_input_type(function: Any) -> bool:
    """Not if its default shows that it has other words for the two."""
    with suppress(ValueError, KeyError):  # one that is written in C may have no signature
        parameter = inspect.signature(function).parameters["input_type"]
        return parameter.default in (parameter.empty, None, "query", "document")
    return False


async def _ask_provider(recall: Recall, texts: list[str], input_type: InputType) -> Any:
    """No list says which models take ``dimensions``, and those of one length refuse it."""
    from pydantic_ai import ModelHTTPError

    embedder, key = _hosted(recall.embedder), (name_of(recall), recall.dimensions or 0)
    if recall.dimensions and _takes_dimensions.get(key, True):
        try:
            settings = {"dimensions": recall.dimensions}
            result = await embedder.embed(texts, input_type=input_type, settings=settings)
        except ModelHTTPError as error:
            if key in _takes_dimensions or error.status_code not in (400, 422):
                raise
        else:
            _takes_dimensions[key] = True
            return result
    result = await embedder.embed(texts, input_type=input_type)
    if any(len(values) == recall.dimensions for values in result.embeddings):
        _takes_dimensions[key] = False
    return result


def _hosted(choice: Any) -> Any:
    """Pydantic AI's, which takes seconds to import."""
    from pydantic_ai import Embedder

    model = choice.model if isinstance(choice, Embedder) else choice
    if isinstance(model, str):
        model = _named(model)
    compat.share(model)
    return choice if isinstance(choice, Embedder) else Embedder(model)


@lru_cache(maxsize=16)
def _named(name: str) -> Any:
    from pydantic_ai import UserError
    from pydantic_ai.embeddings import infer_embedding_model

    try:
        return infer_embedding_model(name)
    except (ImportError, UserError, ValueError) as error:
        cause = str(error).replace("pydantic-ai-slim[openai]", "sa-agent[openai]")
        raise ConfigError(f"The embedder {name!r} cannot be used. {cause}") from error
