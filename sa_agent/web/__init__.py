"""Serve a model's rows to a chat front end: Vercel's useChat, or AG-UI. Needs the ``web`` extra.

chat = chat_app(Ticket, sessions, protocol="vercel", authorize=authorize)
api = FastAPI(lifespan=chat.lifespan)
api.mount("/chat", chat)
"""

try:
    import ag_ui  # noqa: F401
    import starlette  # noqa: F401
except ImportError as error:
    raise ImportError(
        'sa_agent.web needs an extra. Install it with: pip install "sa-agent[web]"'
    ) from error

from .app import chat_app

__all__ = ["chat_app"]
