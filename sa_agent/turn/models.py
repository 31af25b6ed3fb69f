"""From a model's name to a Pydantic AI model, built once for each event loop."""

from __future__ import annotations

import asyncio
import os
import re
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider

from ..core import compat
from ..errors import ConfigError

#: What ``testing.use_model`` has put in place of each class's model.
overrides: dict[type, Model] = {}

_CACHE_SIZE = 64
_PROVIDER_SETTING = re.compile("KEY|TOKEN|URL|ENDPOINT|REGION|PROJECT")
_EXTRAS = {"anthropic", "bedrock", "cohere", "deepseek", "google", "groq", "huggingface"}
_EXTRAS |= {"mistral", "openai", "openrouter", "xai"}

# A provider's connections belong to the loop, and the process, that opened them.
_cache: dict[asyncio.AbstractEventLoop, dict[tuple[str, int], Model]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cache.clear)


def override_for(cls: type) -> Model | None:
    return next((overrides[base] for base in cls.__mro__ if base in overrides), None)


def resolve(
    choice: Any, provider: Provider[Any] | None, loop: asyncio.AbstractEventLoop, label: str
) -> Model:
    if isinstance(choice, Model):
        compat.share(choice)
        return choice
    if choice is None:
        raise ConfigError(f'{label} has no model. Give it one, as in model="openai:gpt-5".')
    if not isinstance(choice, str):
        raise ConfigError(
            f'The model of {label} must be "provider:name" or a Pydantic AI Model, not {choice!r}.'
        )
    if provider is not None:
        name = choice if ":" in choice else f"{provider.name}:{choice}"
        return resolve(_build(name, provider, label), None, loop, label)
    for closed in [known for known in list(_cache) if known.is_closed()]:
        _cache.pop(closed, None)
    models = _cache.setdefault(loop, {})
    settings = [os.environ.get(name) for name in os.environ if _PROVIDER_SETTING.search(name)]
    key = (choice, hash(tuple(settings)))  # so that a rotated key takes effect
    if (model := models.get(key)) is None:
        if len(models) >= _CACHE_SIZE:
            models.clear()
        model = models[key] = _build(choice, None, label)
    return model


def _build(name: str, provider: Provider[Any] | None, label: str) -> Model:
    try:
        return infer_model(name, lambda _: provider) if provider else infer_model(name)
    except ImportError as error:
        vendor = re.split("[:-]", name)[0]
        extra = vendor if vendor in _EXTRAS else "openai" if "openai" in str(error) else None
        fix = f'Install it with: pip install "sa-agent[{extra}]"' if extra else str(error)
        raise ConfigError(f"The model {name!r} of {label} needs an extra. {fix}") from error
    except (UserError, ValueError) as error:
        cause = str(error).partition("To try Pydantic AI")[0].strip()  # its Agent is not ours
        raise ConfigError(f"The model {name!r} of {label} cannot be used. {cause}") from error
