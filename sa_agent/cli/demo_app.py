"""The app that ``sa-agent demo`` shows. Run as a module, it is the demo's second process."""

from __future__ import annotations

import os
import re
import sys
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from sqlalchemy import create_engine, pool
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from .. import AgentError, ConfigError, acts_as_agent
from .errors import explained

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from ..testing import Request


class Base(DeclarativeBase):
    pass


@acts_as_agent(instructions="You are a helpful assistant. Be brief.", settings={"temperature": 0})
class Ticket(Base):
    __tablename__ = "tickets"
    id: Mapped[int] = mapped_column(primary_key=True)


def introduce(url: str, model: str | None, base_url: str | None) -> None:
    with _session(url) as session, session.begin():
        session.add(Ticket(id=1))
    _ask(url, "Remember my name is Robert.", model, base_url)


def show_messages(url: str) -> None:
    with _session(url) as session:
        ticket: Any = session.get(Ticket, 1)
        for message in ticket.agent.messages():
            print(f"   {message.seq}  {message.role:<9}  {shorten(message.text, 70)}")


def _session(url: str) -> Session:
    return Session(create_engine(url, poolclass=pool.NullPool))


def _ask(url: str, prompt: str, name: str | None, base_url: str | None) -> None:
    def show(text: str) -> None:
        print(text.replace("\n", "\n   "), end="", flush=True)

    print(f'   >>> ticket.ask("{prompt}")\n   ', end="", flush=True)
    try:
        with _session(url) as session, explained(f"{name} did not answer"):
            ticket: Any = session.get(Ticket, 1)
            ticket.ask(prompt, model=_model(name, base_url), stream=show)
    finally:
        print(flush=True)


def _model(name: str | None, base_url: str | None) -> Model | str:
    if not name:
        from ..testing import ScriptedModel

        return ScriptedModel(default=_answer_from_history)
    if not base_url:
        return name
    from pydantic_ai.models import infer_model

    try:
        full_name = name if ":" in name else f"openai-chat:{name}"
        return infer_model(full_name, lambda provider: _provider(provider, base_url))
    except ImportError as error:
        extra = "anthropic" if name.startswith("anthropic:") else "openai"
        raise ConfigError(f'{name} needs an extra: pip install "sa-agent[{extra}]"') from error


def _provider(name: str, base_url: str) -> Any:
    from pydantic_ai.exceptions import UserError
    from pydantic_ai.providers import infer_provider_class

    provider: Any = infer_provider_class(name)
    try:
        return provider(base_url=base_url)
    except UserError:  # the client insists on a key, though a local server does not
        return provider(base_url=base_url, api_key="none")
    except TypeError:
        raise ConfigError(f"{name} takes no --base-url. Try --model openai-chat:NAME.") from None


def _answer_from_history(request: Request) -> str:
    names = re.findall(r"my name is (\w+)", " ".join(request.texts))
    if not names:
        return "You have not told me your name."
    if request.prompt.endswith("?"):
        return f"Your name is {names[-1]}."
    return f"Nice to meet you, {names[-1]}. I will remember that."


if __name__ == "__main__":
    print(f"   (process {os.getpid()})")
    try:
        _ask(sys.argv[1], "What is my name?", sys.argv[2], sys.argv[3])
    except AgentError as failure:
        sys.exit(str(failure))
