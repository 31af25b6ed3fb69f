"""``sync()``: sending the further stores a whole conversation again, a page at a time."""

from __future__ import annotations

from ..core.lease import Lease
from ..core.outbox import await_problems, records_of, remembered, stamp
from ..errors import ConfigError, StoreError
from ..memory import facts
from ..state.document import Document
from ..state.query import Query
from ..state.record import Record

_PAGE = 2000


async def resend(lease: Lease) -> int:
    repository, outbox = lease.repository, lease.repository.outbox
    if lease.spec.sink is None:
        raise ConfigError(f"{lease.spec.name} has no further stores. Give it storage=.")
    if outbox is None:
        raise ConfigError(f"{lease.label} reaches the stores once it is in a session.")
    after = sent = 0
    began = stamp()

    def next_page(document: Document) -> list[Record]:
        query = Query(after=after, limit=_PAGE, oldest=True, with_files=False, superseded=True)
        known = () if after else facts.live(repository, document).values()
        entries = repository.select(document, query)
        return records_of(outbox.conversation(), entries, map(remembered, known), 0)

    while records := await lease.read(next_page):
        if failed := await await_problems(outbox.send(records, began)):
            name, cause = next(iter(failed.items()))
            raise StoreError(f"The store {name!r} did not take {lease.label}: {cause}")
        after, sent = max(record.seq for record in records), sent + len(records)
        if not after:
            break
    return sent
