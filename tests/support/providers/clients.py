"""Pydantic AI's providers, on real clients that reach nothing but the given URL."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import certifi

if TYPE_CHECKING:
    from pydantic_ai.providers import Provider

REGION = "us-east-1"


@functools.cache
def one_certificate() -> dict[str, str]:
    """The server speaks no TLS, and reading a whole bundle takes most of a client's time."""
    end, path = "-----END CERTIFICATE-----\n", Path(tempfile.mkdtemp(), "one.pem")
    path.write_text(Path(certifi.where()).read_text().partition(end)[0] + end)
    atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    return {"SSL_CERT_FILE": str(path)}


def provider(api: str, url: str, api_key: str) -> "Provider[Any]":
    from pydantic_ai.providers import infer_provider_class

    provider_class: Any = infer_provider_class(api)
    if api == "bedrock":
        return provider_class(bedrock_client=_bedrock_client(url, api_key))
    with patch.dict(os.environ, one_certificate()):
        return provider_class(base_url=url, api_key=api_key)


def _bedrock_client(url: str, api_key: str) -> Any:
    from botocore.config import Config

    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return _aws_session().create_client(
        "bedrock-runtime",
        region_name=REGION,
        endpoint_url=url,
        aws_access_key_id=api_key,
        aws_secret_access_key="test-secret",
        config=Config(signature_version="v4", retries={"total_max_attempts": 1}, proxies={}),
    )


@functools.cache
def _aws_session() -> Any:
    """A session reads the service's model once, which takes most of a client's time."""
    from botocore.session import Session

    return Session()
