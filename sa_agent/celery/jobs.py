"""``AgentJobs``: its three tasks, and sending them after a commit."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from celery import Celery
from celery.exceptions import Retry
from sqlalchemy import Select, inspect, select
from sqlalchemy.orm import Session

from ..api.handles import Handle, backend_of
from ..config import check_seconds
from ..core.backoff import backoff
from ..errors import AgentError, Busy, ConfigError, InputError, StateError, is_interruption
from ..orm.binding import binding_of
from ..orm.queries import ModelQueries
from ..orm.transaction_end import on_transaction_end
from ..queue.prompts import When
from ..sql.compat import in_greenlet
from ..state.encoding import checked_actor, checked_text
from ..state.entry import checked_annotation
from ..state.reply import Reply
from . import tenants
from .tenants import Named, Sessions, Tenant
from .turns import Job, may_pass, on_row

log = logging.getLogger("sa_agent")

#: What is due later than so many seconds is left to the sweep.
_SOON = 60
#: How often a wake-up that gets nothing done is put off, and how many rows one sweep wakes.
_MOST_SNOOZES, _MOST_SWEPT = 20, 10_000


class AgentJobs:
    """The Celery tasks that take turns on rows of ``models``, and on no other class.

    ``sessions`` makes the worker's sync sessions. ``task_options`` go to ``app.task``. For models
    with a queue, beat runs `sweep` every ``sweep_every`` seconds, in each of the ``tenants``.
    """

    def __init__(
        self,
        app: Celery,
        sessions: Callable[[], Session],
        *,
        models: Sequence[type],
        name: str = "sa_agent.turn",
        sweep_every: float = 10,
        tenants: Callable[[], Iterable[Named]] | None = None,
        **task_options: Any,
    ) -> None:
        self._sessions: Sessions = sessions
        self._models = {binding_of(model).spec.name: model for model in models}
        if len(self._models) < len(set(models)):
            raise ConfigError(
                "Two models have one name. Give each an AgentJobs with its own name=."
            )
        for spec in (binding_of(model).spec for model in models):
            if spec.is_encrypted and not spec.config.queue:
                from ..encryption.options import require_allowed

                require_allowed("celery", spec.name, spec.config)
        check_seconds("sweep_every", sweep_every, least=0.1)
        if not (tenants is None or callable(tenants)):
            raise ConfigError(f"tenants must be a function that lists them, not {tenants!r}.")
        self._tenants = tenants or (lambda: [None])
        self._stale_after = max(3 * sweep_every, _SOON)

        def register(function: Callable[..., Any], suffix: str, **fixed: Any) -> Any:
            def run(task: Any, *args: Any, **kwargs: Any) -> Any:
                return function(task, *args, **kwargs)

            # A job outlives its worker, and a key makes running it again harmless.
            options = {"acks_late": True, "reject_on_worker_lost": True, "max_retries": 20}
            options |= task_options | fixed
            return app.task(bind=True, name=name + suffix, shared=False, **options)(run)

        self._task = register(self._run_turn, "")
        queues = {n: binding_of(model).schema.queue for n, model in self._models.items()}
        self._queued = {n: self._models[n] for n, queue in queues.items() if queue}
        for each, queue in queues.items():
            if queue:
                queue.wakers[self._models[each]] = partial(self._wake_after_commit, each)
        if self._queued:
            self._wake = register(self._run_wake, ".wake", max_retries=None)
            sweep = register(lambda task: self.sweep(), ".sweep", ignore_result=True)
            app.add_periodic_task(sweep_every, sweep.s(), name=sweep.name, expires=sweep_every)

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
        if (state := inspect(row)).session is None:
            label = binding_of(type(row)).label(state)
            raise StateError(f"{label} is in no session. Add it to one before enqueue().")
        if unfit := options.keys() & {"at", "after", "name", "attachments"}:
            raise ConfigError(
                f"enqueue() takes no {min(unfit)}=. Use later(), or for a time countdown= or eta=."
            )
        task_id = options.pop("task_id", None) or uuid.uuid4().hex
        prompt = checked_text(prompt, "The prompt")
        # Left out where they are not given, since an older worker does not take them.
        asker = {"actor": checked_actor(actor), "metadata": checked_annotation(metadata) or None}
        given = {name: value for name, value in asker.items() if value is not None}
        given["key"] = task_id if key is None else checked_text(key, "key")
        options["task_id"] = task_id
        if name not in self._queued:
            self._send_after_commit(name, row, self._task, {"prompt": prompt, **given}, options)
            return self._task.AsyncResult(task_id)

        when = _when(options.get("eta"), options.get("countdown"))
        _with_database(row, partial(on_row, row, lambda turns: turns.store(prompt, given, when)))
        self._send_after_commit(name, row, self._wake, {"key": given["key"]}, options)
        return self._wake.AsyncResult(task_id)

    def sweep(self) -> int:
        """Wake the rows that are due: for timers, retries, crashes and lost wake-ups. How many."""
        woken = 0
        for tenant in map(tenants.named, self._tenants()):
            for name, model in self._queued.items():
                try:
                    with tenants.session_of(tenant, model, self._sessions) as session:
                        due = session.execute(_due(model).limit(_MOST_SWEPT)).all()
                except Exception as error:
                    if tenant is None or is_interruption(error):
                        raise
                    log.exception("The sweep has left out %s in %s.", name, tenant)
                    continue
                for identity in due:
                    job = _job(name, identity, tenant)
                    self._wake.apply_async(
                        kwargs=job, ignore_result=True, expires=self._stale_after
                    )
                woken += len(due)
        return woken

    # Sending.

    def _wake_after_commit(self, name: str, row: Any, seconds: float) -> None:
        if seconds <= _SOON:
            # A commit must not wait for a broker that is away. With retry=False it would, for 6 s.
            once = {"retry_policy": {"max_retries": 0}, "ignore_result": True}
            options = {"countdown": seconds or None, **once}
            self._send_after_commit(name, row, self._wake, {}, options)

    def _send_after_commit(
        self, name: str, row: Any, task: Any, arguments: dict[str, Any], options: dict[str, Any]
    ) -> None:
        state, tenant = inspect(row), None
        label = binding_of(type(row)).label(state)

        def note_tenant() -> None:
            nonlocal tenant
            tenant = tenants.of_row(state.session, type(row), self._sessions)

        def send() -> None:
            try:
                task.apply_async(kwargs=_job(name, state.identity, tenant) | arguments, **options)
            except Exception as error:
                if is_interruption(error):
                    raise
                if task is self._task:
                    raise AgentError(
                        f"The transaction was committed, but the job for {label} was not sent: "
                        f"{error}"
                    ) from error
                kind = type(error).__name__
                log.warning("No worker was woken for %s (%s). A sweep will find it.", label, kind)

        _with_database(row, note_tenant)
        lost = f"The job for {label}" if arguments else None
        on_transaction_end(state.session, lost=lost, committed=send)

    # On a worker.

    @contextmanager
    def _row(self, model: str, identity: list[Any], tenant: Tenant | None) -> Iterator[Any]:
        if model not in self._models:
            raise ConfigError(f"{model!r} is not one of this AgentJobs' models.")
        with tenants.session_of(tenant, self._models[model], self._sessions) as session:
            if (row := session.get(self._models[model], tuple(identity))) is None:
                raise StateError(f"{model} {identity} is no longer in the database.")
            yield row

    def _run_turn(
        self,
        task: Any,
        model: str,
        identity: list[Any],
        prompt: str,
        key: str,
        tenant: Tenant | None = None,
        **asker: Any,
    ) -> dict[str, Any]:
        job, given = Job(), {**asker, "key": key}
        try:
            with self._row(model, identity, tenant) as row:
                return _result(row, on_row(row, lambda turns: turns.answer(prompt, given, job)))
        except Exception as error:
            if not (may_pass(error) or job.helping):
                raise
            raise _again(task, error) from error

    def _run_wake(
        self,
        task: Any,
        model: str,
        identity: list[Any],
        key: str | None = None,
        tenant: Tenant | None = None,
    ) -> dict[str, Any] | None:
        """Take one turn, and see to the next. With a ``key``, go on until that has its reply."""
        try:
            with self._row(model, identity, tenant) as row:
                try:
                    has_worked = bool(Handle(backend_of(row)).work(limit=1, wait=0, commit=True))
                except Busy:
                    has_worked = False
                status = on_row(row, lambda turns: turns.status())
                pause = status.idle_for
                if has_worked and pause is not None and pause <= _SOON:
                    job = _job(model, identity, tenant)
                    self._wake.apply_async(kwargs=job, countdown=pause or None, ignore_result=True)
                if key and (reply := on_row(row, lambda turns: turns.reply_to(key))):
                    return _result(row, reply)
        except Exception as error:
            if not (may_pass(error) or is_interruption(error)):
                raise
            if key is None and task.request.retries >= _MOST_SNOOZES:
                raise
            raise _again(task, error) from error
        has_patience = not has_worked and task.request.retries < _MOST_SNOOZES
        is_needed = key or (has_patience and pause is not None and pause <= _SOON)
        if not is_needed or (task.request.is_eager and not has_worked):  # which would not wait
            return None
        least = 0 if has_worked else backoff(task.request.retries, first=0.5, longest=10)
        raise task.retry(countdown=min(max(pause or 0, least), _SOON))


def _when(eta: Any, countdown: Any) -> When:
    """Celery gets these too, after the commit, and reads no period such as "2d"."""
    with suppress(InputError):
        if isinstance(countdown, int | float | None):
            return When.of(eta, countdown)
    raise InputError(
        "enqueue() takes either eta=, a datetime, or countdown=, a number of seconds from 0, and "
        f"up to 100 years ahead. It got eta={eta!r:.100} and countdown={countdown!r:.100}."
    )


def _with_database(row: Any, function: Callable[[], object]) -> None:
    """At once, or where an async session cannot be waited for, just before its commit."""
    session = inspect(row).session
    if session.get_bind(mapper=inspect(row).mapper).dialect.is_async and not in_greenlet():
        on_transaction_end(session, committing=function)
    else:
        function()


def _job(model: str, identity: Iterable[Any], tenant: Tenant | None) -> dict[str, Any]:
    return {"model": model, "identity": list(identity)} | ({"tenant": tenant} if tenant else {})


def _due(model: type) -> Select[Any]:
    key = (getattr(model, name) for name in binding_of(model).identity_names)
    return select(*key).where(ModelQueries(model).due)


def _again(task: Any, error: Exception) -> Retry:
    from ..queue.retries import asked_pause

    pause = max(backoff(task.request.retries, first=1, longest=60), asked_pause(error))
    return task.retry(exc=error, countdown=pause)


def _result(row: Any, reply: Reply[Any]) -> dict[str, Any]:
    spec = binding_of(type(row)).spec
    is_secret = spec.is_encrypted and "celery" not in spec.config.allow_unencrypted
    answer = {"seq": reply.seq} if is_secret else {"text": reply.text}
    result = {**answer, "pending": [approval.id for approval in reply.pending]}
    return result | ({"deferred": [d.id for d in reply.deferred]} if reply.deferred else {})
