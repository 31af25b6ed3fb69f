import uuid
from contextlib import ExitStack

import pytest

from sa_agent import Storage
from tests.support.apps import new_database
from tests.support.mem0_server import KEY, mem0_service

FILES = ["json", "jsonl", "yaml"]
MEM0 = ["mem0-hosted", "mem0-open"]
QUERYABLE = ["memory", "sqlite", "postgres", "mariadb", "mysql8", *FILES, "redis", *MEM0]
EMBEDDER = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def mem0_folder(tmp_path_factory):
    """Importing mem0 writes to this folder, which is otherwise in the home folder."""
    folder = tmp_path_factory.mktemp("mem0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEM0_DIR", str(folder))
        patch.setenv("MEM0_TELEMETRY", "False")
        yield folder


@pytest.fixture
def mem0_server(mem0_folder):
    with mem0_service() as service:
        yield service


@pytest.fixture(scope="session")
def mem0_config(mem0_folder):
    """One real ``Memory`` for all tests, since it is slow to open. Each has its own prefix."""
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if EMBEDDER not in [model["model"] for model in TextEmbedding.list_supported_models()]:
        source = ModelSource(hf=EMBEDDER)
        TextEmbedding.add_custom_model(EMBEDDER, PoolingType.MEAN, True, source, 384)
    TextEmbedding(EMBEDDER, lazy_load=True)  # downloads it, the first time
    qdrant = {"path": str(mem0_folder / "qdrant"), "on_disk": True, "embedding_model_dims": 384}
    config = {
        "embedder": {"provider": "fastembed", "config": {"model": EMBEDDER}},
        "vector_store": {"provider": "qdrant", "config": qdrant},
        "history_db_path": str(mem0_folder / "history.db"),
    }
    with pytest.MonkeyPatch.context() as patch:
        # At its first write mem0 tries, once, to download a keyword model that it can do without.
        patch.setenv("HF_HUB_OFFLINE", "1")
        Storage([{"type": "mem0", "config": config}])["mem0"].swap("a", "c", None, "first")
    return config


@pytest.fixture
def make_provider(request, tmp_path):
    """The settings of a new, empty store of some kind."""

    def make(kind):
        if kind in ("postgres", "mariadb", "mysql8"):
            url = stack.enter_context(new_database(request.getfixturevalue(f"{kind}_url")))
            return {"type": "sql", "url": url.render_as_string(hide_password=False)}
        if kind == "redis":
            url = request.getfixturevalue("redis_url")
            return {"type": "redis", "url": url, "prefix": uuid.uuid4().hex}
        if kind == "mem0-hosted":
            return {
                "type": "mem0",
                "api_key": KEY,
                "host": request.getfixturevalue("mem0_server").url,
            }
        if kind == "mem0-open":
            config = request.getfixturevalue("mem0_config")
            return {"type": "mem0", "config": config, "prefix": uuid.uuid4().hex}
        if kind in FILES:
            return {"type": "file", "path": tmp_path / "store" / f"log.{kind}"}
        if kind == "sqlite":
            return {"type": "sql", "url": f"sqlite:///{tmp_path}/store.db"}
        return {"type": kind}

    with ExitStack() as stack:
        yield make


@pytest.fixture(params=QUERYABLE)
def provider(request, make_provider):
    return make_provider(request.param)
