"""The package's limits by name, so that no test depends on where one is defined."""

import importlib

import pytest

_WHERE = {
    "heartbeat": ["core.lease.HEARTBEAT"],
    "save_patience": ["core.lease.PATIENCE"],
    "trust_in_line": ["core.line._TRUST"],
    "mem0_patience": ["stores.mem0.versions.PATIENCE"],
    "document_size": [
        "state.document.MAX_DOCUMENT",
        "orm.sizes.MAX_DOCUMENT",
        "api.snapshots.MAX_DOCUMENT",
        "importers.files.MAX_DOCUMENT",
    ],
    "large_document": ["orm.statements.LARGE"],
    "rows_in_a_batch": ["orm.bulk._BATCH", "cli.rows.BATCH"],
    "rows_on_a_page": ["cli.tables.PAGE"],
    "queue_length": ["queue.prompts.MOST_WAITING"],
    "attempts": ["queue.retries.MOST_ATTEMPTS"],
    "first_pause": ["queue.retries.FIRST_PAUSE"],
    "follow_interval": ["queue.follow.LOOK_EVERY", "queue.attendant.SHARE_EVERY"],
    "followed_in_a_page": ["queue.replay._PAGE"],
    "text_in_flight": ["queue.attendant.MOST_SHARED"],
    "sweep_interval": ["web.answering.SWEEP_EVERY"],
    "send_patience": ["web.app.SEND_PATIENCE"],
    "stream_patience": ["web.watching.LEAST_PATIENCE"],
    "grace": ["web.answering.GRACE"],
    "messages_on_a_page": ["web.scene.PAGE"],
    "bytes_on_a_page": ["web.scene.PAGE_BYTES"],
    "rekeyed_in_a_page": ["encryption.sql.rewriting.PAGE"],
    "pause_in_rekeying": ["encryption.rekey.BETWEEN_PAGES"],
    "passages_read": ["memory.sql.candidates.READ_UP_TO"],
    "vectors_compared": ["memory.sql.similarity.EXACT_UP_TO"],
}


@pytest.fixture
def limits(monkeypatch):
    """``limits(heartbeat=0.02)``, until the test ends."""

    def set_limits(**values):
        for name, value in values.items():
            for place in _WHERE[name]:
                module, _, constant = f"sa_agent.{place}".rpartition(".")
                monkeypatch.setattr(importlib.import_module(module), constant, value)

    return set_limits
