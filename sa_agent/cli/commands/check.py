"""Check the schema, its row-level security, that every conversation can be read, and the leases.

It changes nothing, and fails if it finds a problem. It also counts the rows that recall has yet to
index, and with encryption what is in the clear or under an older key.
"""

from __future__ import annotations

import argparse
from functools import partial

from sqlalchemy.exc import DBAPIError

from ...api.handles import needs_reindex
from ...errors import StateError
from ...migrations.row_security.gaps import gaps
from ...orm.keys import Key
from .. import flask_app, options, tables, terminal
from ..database import on_rows
from ..errors import Status, described
from ..key_census import KeyCensus
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_json(parser)


@on_rows("Cannot check")
def run(rows: Rows, arguments: argparse.Namespace) -> Status:
    checked = unfinished = 0
    unindexed: list[Key] = []
    census = KeyCensus() if rows.binding.spec.is_encrypted else None
    rows.with_hidden = census is not None
    if missing := rows.missing_schema():
        detail = f"Missing: {', '.join(missing)}. {rows.binding.migration_advice}"
        problems = [_problem("schema", None, detail)]
    else:
        problems, has_policy = _row_security(rows)
        try:
            unreadable = list(rows.each(partial(_read, rows, census, unindexed)))
            checked, unfinished = len(unreadable), rows.count(rows.queries.unfinished)
            stale = partial(_problem, "stale_lease")
            advice = "Its worker stopped without freeing it. Run `sa-agent resume`."
            problems += filter(None, unreadable)
            for each in census.count_facts(rows) if census else ():
                problems.append(_problem("unreadable", None, str(each)))
            problems += (stale(key, advice) for key in rows.keys(rows.stale))
        except DBAPIError as error:
            if not has_policy:
                raise
            detail = (
                f"The rows cannot be read under their policy ({described(error)}). Give its "
                "setting in the URL, or use a role with BYPASSRLS."
            )
            problems.append(_problem("row_security", None, detail))
    problems = [{**p, "detail": flask_app.respelled(p["detail"], arguments)} for p in problems]
    if arguments.json:
        found = list(map(tables.jsonable, problems))
        counts = {"rows": checked, "unfinished": unfinished, "problems": found}
        counts |= {"unindexed": len(unindexed)} if rows.binding.schema.passages else {}
        terminal.say_json(counts | ({"encryption": census.counts} if census else {}))
    else:
        for problem in problems:
            where = "" if problem["key"] is None else f" in {rows.name} {problem['key']}"
            terminal.say(tables.cell(f"{problem['problem']}{where}: {problem['detail']}"))
        terminal.say(
            _verdict(checked, len(problems), unfinished, len(unindexed))
            + (f" {census}" if census and not missing else "")
        )
    return Status.FAILED if problems else Status.DONE


def _row_security(rows: Rows) -> tuple[list[tables.Record], bool]:
    """The problems, and whether a policy applies to this role."""
    model = f"{rows.cls.__module__}:{rows.cls.__name__}"
    advice = f"Run `sa-agent migration {model}`, then `alembic upgrade head`."
    with rows.session() as session:
        connection = session.connection(bind_arguments={"mapper": rows.binding.mapper})
        found = gaps(connection, rows.binding.schema)
        problems = [_problem("row_security", None, f"{gap.detail} {advice}") for gap in found]
    return problems, rows.is_under_policy


def _read(
    rows: Rows, census: KeyCensus | None, unindexed: list[Key], row: Row
) -> tables.Record | None:
    try:
        row.agent.model_messages()
        if rows.binding.spec.facts:
            row.agent.facts()
        if census:
            census.count_row(row)
        if needs_reindex(row.agent):
            unindexed.append(row.key)
    except StateError as error:
        return _problem("unreadable", row.key, str(error))
    return None


def _problem(kind: str, key: Key | None, detail: str) -> tables.Record:
    return {"problem": kind, "key": key, "detail": detail}


def _verdict(checked: int, problems: int, unfinished: int, unindexed: int) -> str:
    found = terminal.some(problems, "problem") if problems else "no problems"
    verdict = f"Checked {terminal.some(checked, 'row')}: {found}."
    if unfinished:
        verdict += f" `sa-agent resume` would continue {terminal.some(unfinished, 'turn')}."
    if unindexed:
        verdict += (
            f" Recall misses messages of {terminal.some(unindexed, 'row')}: run `sa-agent reindex`."
        )
    return verdict
