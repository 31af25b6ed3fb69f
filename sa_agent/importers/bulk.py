"""Each conversation of a source onto its row, one transaction apiece."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.orm import Session

from ..api import edits, snapshots
from ..api.conversation import Conversation
from ..api.handles import backend_of
from ..errors import Busy, ConfigError, InputError, StateError
from ..orm import callers_work
from ..orm.queries import check_owner, owner_column
from ..state.document import Document
from ..state.turn_state import TurnState
from . import sources
from .source_conversation import SourceConversation


@dataclass(frozen=True, slots=True)
class ImportReport:
    """What became of each conversation, by its id. After a dry run, what would have."""

    #: How many messages each brought.
    imported: dict[str, int] = field(default_factory=dict)
    #: Why each was left out. A file that cannot be read is listed by its path.
    skipped: dict[str, str] = field(default_factory=dict)
    #: What of an imported conversation did not come over as it was.
    warnings: dict[str, list[str]] = field(default_factory=dict)


def import_conversations(
    session: Session,
    source: sources.Source,
    row_for: Callable[[str], Any],
    *,
    table: str | None = None,
    owner: Any = None,
    dry_run: bool = False,
) -> ImportReport:
    """Put each conversation of ``source`` onto the row that ``row_for`` returns for its id.

    ``source`` is the engine or URL of a database with LangChain's or the OpenAI Agents SDK's
    table (``table`` names one that was renamed), or a file, a folder or a list of files.
    ``row_for`` returns a row of ``session``, a new row to add to it, or None to skip; to skip
    with a reason, it raises ``InputError``. With ``owner``, a new row is given that owner, and a
    row that is not theirs is skipped.

    A row that has ever had a message is left alone, so an import can be run again. Each
    conversation is committed by itself, unless the transaction is the caller's, as for a turn.
    On an ``AsyncSession``, call this through ``run_sync``.
    """
    if not isinstance(session, Session):
        raise ConfigError(
            f"import_conversations() takes a Session, not {type(session).__name__}. On an "
            "AsyncSession, use `await session.run_sync(import_conversations, source, row_for)`."
        )
    run = _Run(session, row_for, owner, dry_run)
    with closing(sources.conversations(session, source, table)) as conversations:
        for found in conversations:
            run.take(found)
    return run.report


class _Skip(Exception):
    """Why a conversation is left out."""


def _taken(label: str) -> InputError:
    return InputError(f"{label} already has a conversation.")


class _Run:
    def __init__(
        self, session: Session, row_for: Callable[[str], Any], owner: Any, dry_run: bool
    ) -> None:
        self.report = ImportReport()
        self._session = session
        self._row_for = row_for
        self._owner = owner
        self._dry_run = dry_run
        self._joined = callers_work.is_callers(session)
        #: The rows that a dry run would have filled by now.
        self._filled: set[Hashable] = set()

    def take(self, found: SourceConversation) -> None:
        report = self.report
        if found.id in report.imported or found.id in report.skipped:
            name = f"{found.id} in {found.label.rstrip(',')}"
            report.skipped[name] = "An earlier conversation has the same id."
            return
        try:
            with self._transaction():
                # Read first, so that no row is made for a conversation that cannot fill it.
                with _skipping():
                    document, warnings = snapshots.to_document(found.load(), found.label)
                if not document.messages:
                    raise _Skip("It has no messages.")
                self._put(found.id, document)
        except _Skip as skip:
            report.skipped[found.id] = str(skip)
            return
        report.imported[found.id] = len(document.messages)
        if warnings:
            report.warnings[found.id] = warnings

    def _put(self, id: str, document: Document) -> None:
        with _skipping():
            row = self._row_for(id)
        if row is None:
            raise _Skip("row_for gave no row for it.")
        backend, state = backend_of(row), inspect(row, raiseerr=False)
        if state is None:
            raise InputError(f"row_for must return a row, not {type(row).__name__}.")
        if self._owner is not None:
            self._give_owner(row, is_new=state.key is None)
        has_key = None not in state.mapper.primary_key_from_instance(row)
        self._session.add(row)
        self._session.flush()
        bridge = backend.blocking_bridge("restore")
        filling = _Filling(backend, bridge)
        with _skipping():
            label = bridge.run(filling.check_empty())
            if not self._dry_run:
                bridge.run(filling.fill(document, joined=self._joined))
            elif has_key:
                if state.key in self._filled:
                    raise _taken(label)
                self._filled.add(state.key)

    def _give_owner(self, row: Any, *, is_new: bool) -> None:
        """Recall searches all of an owner's rows, so another's would show them these messages."""
        check_owner(type(row), self._owner)
        name = owner_column(type(row)).key
        if is_new and getattr(row, name) is None:
            setattr(row, name, self._owner)
        elif (found := getattr(row, name)) != self._owner:
            raise _Skip(f"Its row's {name} is {found!r}, not {self._owner!r}.")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        session = self._session
        savepoint = session.begin_nested() if self._joined and self._dry_run else None
        keep = False
        try:
            yield
            keep = not self._dry_run
        except BaseException as error:
            if not (self._joined or isinstance(error, _Skip)):
                session.rollback()  # after a failed statement, `_end` could ask nothing
            raise
        finally:
            if savepoint is not None:
                savepoint.rollback()
            elif not self._joined:
                self._end(keep)

    def _end(self, keep: bool) -> None:
        session = self._session
        if keep or (session.is_active and not callers_work.holds_callers_work(session)):
            # Expiring all that the caller has loaded, each time, would take quadratic time.
            callers_work.commit_without_expiring(session)
        else:
            session.rollback()


@contextmanager
def _skipping() -> Iterator[None]:
    """These errors concern one conversation or one row. Any other ends the import."""
    try:
        yield
    except (Busy, InputError, StateError) as error:
        raise _Skip(error) from error


class _Filling(Conversation):
    """Unlike ``fork()``, this keeps the row's facts, and does not refill a cleared row."""

    async def check_empty(self) -> str:
        """Without the lease, so that a second run never waits on the rows now in use."""
        lease = self._lease()
        if await lease.read(lambda document: document.seq):
            raise _taken(lease.repository.label)
        return lease.repository.label

    async def fill(self, source: Document, *, joined: bool) -> None:
        lease = self._lease(False if joined else "auto")

        def change(state: TurnState) -> None:
            if state.document.seq:
                raise _taken(lease.repository.label)
            facts = source.facts.copy()
            facts.update(state.document.facts)
            edits.replace_with(state, replace(source, facts=facts))

        await lease.edit(change)
        await self._embed(lease, source.seq)
