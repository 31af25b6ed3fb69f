"""Days pass for everything that asks the package what time it is."""

from datetime import datetime, timedelta

import pytest

from sa_agent.state import encoding


@pytest.fixture
def days_pass(monkeypatch):
    ahead = timedelta(0)

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + ahead

        fromisoformat = datetime.fromisoformat

    def advance(days):
        nonlocal ahead
        ahead += timedelta(days=days)

    monkeypatch.setattr(encoding, "datetime", Later)
    return advance
