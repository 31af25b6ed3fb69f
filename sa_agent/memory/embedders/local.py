"""``"fastembed:NAME"``: a model that runs in this process."""

from __future__ import annotations

import json
import threading
from functools import cache
from pathlib import Path
from typing import Any

from ...errors import ConfigError

LOCAL = "fastembed:"

_loading = threading.Lock()


def load(name: str) -> Any:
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
