"""One interface over Pydantic AI's embedding models, fastembed and plain functions."""

from __future__ import annotations

import asyncio
import inspect
import json
import math
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from ..config import Recall
from ..core import compat
from ..errors import ConfigError
from ..state.encoding import digest
from .search import Vector

_LOCAL = "fastembed:"
_BATCH = 64
_MOST_CHUNKS = 200
_LONGEST_NAME = 150

_loading = threading.Lock()
_sizes: dict[str, int] = {}


def chunks(text: str, size: int) -> list[str]:
    """Overlapping pieces, so that no sentence is only ever seen cut in two."""
    overlap = size // 5
    starts = range(0, max(len(text) - overlap, 1), size - overlap)
    return [text[start : start + size] for start in starts[:_MOST_CHUNKS]]


def name_of(recall: Recall) -> str:
    """What is recorded beside each vector, since two embedders' vectors cannot be compared."""
    embedder = getattr(recall.embedder, "model", None) if _is_embedder(recall) else recall.embedder
    name = recall.embedder_name or embedder
    if hasattr(name, "model_name"):
        name = f"{getattr(name, 'system', 'fastembed')}:{name.model_name}"  # type: ignore[union-attr]
    elif not isinstance(name, str):
        name = getattr(name, "__qualname__", type(name).__qualname__)
    return name if len(name) <= _LONGEST_NAME and name.isascii() else digest(name)


def _is_embedder(recall: Recall) -> bool:
    return hasattr(recall.embedder, "embed_query_sync")


async def embed(recall: Recall, texts: Sequence[str], *, query: bool = False) -> list[Vector]:
    """One vector of length 1 for each text."""
    name = name_of(recall)
    vectors = []
    for start in range(0, len(texts), _BATCH):
        batch = list(texts[start : start + _BATCH])
        async with asyncio.timeout(recall.timeout) as limit:
            made = [[float(x) for x in one] for one in await _call(recall, batch, query, limit)]
        lengths = [math.hypot(*values) for values in made]
        sizes = sorted({len(values) for values in made})
        is_even = len(sizes) == 1 and recall.dimensions in (None, sizes[0])
        if len(made) != len(batch) or not is_even or not all(map(math.isfinite, lengths)):
            raise ConfigError(
                f"The embedder {name} must give one list of {recall.dimensions or 'N'} "
                f"finite numbers a text. For {len(batch)} texts it gave {len(made)} lists, of "
                f"length {', '.join(map(str, sizes))}."
            )
        _sizes[name] = len(made[0])
        for values, length in zip(made, lengths, strict=True):
            vectors.append(Vector(name, [value / (length or 1) for value in values]))
    return vectors


async def dimensions(recall: Recall) -> int:
    """As declared, or as the embedder has lately shown, so that not every row must ask it."""
    if not (recall.dimensions or name_of(recall) in _sizes):
        await embed(recall, ["How long is a vector?"])
    return recall.dimensions or _sizes[name_of(recall)]


async def _call(recall: Recall, texts: list[str], query: bool, limit: asyncio.Timeout) -> Any:
    embedder = recall.embedder
    if isinstance(embedder, str) and embedder.startswith(_LOCAL):
        limit.reschedule(None)  # it may have to be downloaded, and then it cannot be down
        embedder = await asyncio.to_thread(_load, embedder.removeprefix(_LOCAL))
    if hasattr(embedder, "passage_embed"):
        method = embedder.query_embed if query else embedder.passage_embed
        return await asyncio.to_thread(lambda: list(method(texts)))
    if callable(embedder):
        made = await asyncio.to_thread(embedder, texts)
        return await made if inspect.isawaitable(made) else made
    result = await _hosted(embedder).embed(texts, input_type="query" if query else "document")
    return result.embeddings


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


def _load(name: str) -> Any:
    with _loading:
        return _local(name)


@cache
def _local(name: str) -> Any:
    try:
        import onnxruntime
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise ConfigError(
            'A local embedder needs an extra. Install it with: pip install "sa-agent[fastembed]"'
        ) from error
    onnxruntime.disable_telemetry_events()
    known = {model["model"].lower() for model in TextEmbedding.list_supported_models()}
    if name.lower() not in known:  # taken to be an ONNX export of a sentence-transformers model
        config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
        source = ModelSource(hf=name)
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, config["hidden_size"])
    return TextEmbedding(name)
