"""Run turns on Celery workers. Needs the ``celery`` extra.

jobs = AgentJobs(celery_app, Session, models=[Ticket])   # in a module that workers import too
jobs.enqueue(ticket, "Summarise this thread")
session.commit()                                         # the job is sent now
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from .core.backoff import backoff
from .errors import AgentError, Busy, ConfigError, StateError
from .orm.binding import binding_of
from .orm.transaction_end import on_transaction_end
from .state.encoding import checked_actor, checked_text
from .state.entry import checked_annotation

try:
    from celery import Celery
except ImportError as error:
    raise ImportError(
        'sa_agent.celery needs an extra. Install it with: pip install "sa-agent[celery]"'
    ) from error

__all__ = ["AgentJobs"]


class AgentJobs:
    """One Celery task that takes a turn on a row of ``models``, and on no other class.

    ``sessions`` makes the worker's sync sessions. ``task_options`` go to ``app.task``.
    """

    def __init__(
        self,
        app: Celery,
        sessions: Callable[[], Session],
        *,
        models: Sequence[type],
        name: str = "sa_agent.turn",
        **task_options: Any,
    ) -> None:
        self._sessions = sessions
        self._models = {binding_of(model).spec.name: model for model in models}
        if len(self._models) < len(set(models)):
            raise ConfigError(
                "Two models have one name. Give each an AgentJobs with its own name=."
            )

        def turn(
            task: Any, model: str, identity: list[Any], prompt: str, key: str, **asker: Any
        ) -> Any:
            try:
                return self._take_turn(model, identity, prompt, key, asker)
            except Exception as error:
                if not _may_pass(error):
                    raise
                pause = backoff(task.request.retries, first=1, longest=60)
                raise task.retry(exc=error, countdown=pause) from error

        # A job outlives its worker, and key= makes running it again harmless.
        options = {"acks_late": True, "reject_on_worker_lost": True, "max_retries": 20}
        self._task = app.task(bind=True, name=name, shared=False, **options | task_options)(turn)

    def enqueue(
        self,
        row: Any,
        prompt: str,
        *,
        key: str | None = None,
        actor: Any = None,
        metadata: dict[str, Any] | None = None,
        **options: Any,
    ) -> Any:
        """Send the job when the row's session commits; a rollback drops it.

        Returns Celery's ``AsyncResult``, whose value will hold the reply's ``text`` and the ids
        that are ``pending`` and, if there are any, ``deferred``. ``options`` go to ``apply_async``.
        """
        name = next((n for n, model in self._models.items() if isinstance(row, model)), None)
        if name is None:
            raise ConfigError(f"{type(row).__name__} is not one of this AgentJobs' models.")
        state = inspect(row)
        label = binding_of(type(row)).label(state)
        if (session := state.session) is None:
            raise StateError(f"{label} is in no session. Add it to one before enqueue().")
        task_id = options.pop("task_id", None) or uuid.uuid4().hex
        job = {
            "model": name,
            "prompt": checked_text(prompt, "The prompt"),
            "key": task_id if key is None else checked_text(key, "key"),
        }
        # Left out where they are not given, since an older worker does not take them.
        asker = {"actor": checked_actor(actor), "metadata": checked_annotation(metadata) or None}
        job |= {name: value for name, value in asker.items() if value is not None}

        def send() -> None:
            try:
                arguments = {**job, "identity": list(state.identity)}
                self._task.apply_async(kwargs=arguments, task_id=task_id, **options)
            except Exception as error:
                raise AgentError(
                    f"The transaction was committed, but the job for {label} was not sent: {error}"
                ) from error

        on_transaction_end(session, lost=f"The job for {label}", committed=send)
        return self._task.AsyncResult(task_id)

    def _take_turn(
        self, model: str, identity: list[Any], prompt: str, key: str, asker: dict[str, Any]
    ) -> dict[str, Any]:
        if model not in self._models:
            raise ConfigError(f"{model!r} is not one of this AgentJobs' models.")
        with self._sessions() as session:
            row: Any = session.get(self._models[model], tuple(identity))
            if row is None:
                raise StateError(f"{model} {identity} is no longer in the database.")
            actor, metadata = asker.get("actor"), asker.get("metadata")
            reply = row.talk(prompt, key=key, actor=actor, metadata=metadata, commit=True)
        result = {"text": reply.text, "pending": [approval.id for approval in reply.pending]}
        return result | ({"deferred": [d.id for d in reply.deferred]} if reply.deferred else {})


def _may_pass(error: Exception) -> bool:
    from pydantic_ai.exceptions import ModelAPIError, ModelRequestRejectedError

    passing = isinstance(error, Busy | OperationalError | ModelAPIError)
    return passing and not isinstance(error, ModelRequestRejectedError)
