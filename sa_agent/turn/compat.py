"""What the loop relies on in Pydantic AI's graph, beyond what that promises.

``tests/test_compat.py`` fails when it stops holding.
"""

from __future__ import annotations

from pydantic_ai.messages import ModelMessage, ModelRequest


def send_instead(request: ModelRequest, stored: ModelMessage) -> None:
    """Change the request of a node that has yet to run, for this step and all later ones.

    ``process_history`` is too late: an app's ``wrap_model_request`` has seen the request by then,
    and the graph has added parts of its own to it.
    """
    assert isinstance(stored, ModelRequest)
    request.parts = list(stored.parts)
