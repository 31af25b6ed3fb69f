"""Encrypt what is in the clear or under an older key with the newest key, or decrypt it.

It does only what is left, so it can be stopped and run again, also while the app runs.
"""

from __future__ import annotations

import argparse

from ...errors import ConfigError, InputError, StateError
from .. import options, terminal
from ..database import on_rows
from ..errors import described
from ..progress import counting
from ..rows import Row, Rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser, otherwise="default: all rows")
    options.add_owner(parser)
    parser.add_argument("--decrypt", action="store_true", help="store everything in the clear")
    options.add_wait(parser)
    options.add_json(parser)


@on_rows("Cannot rekey")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    if not rows.binding.spec.is_encrypted:
        raise ConfigError(f"{rows.name} has no encryption_keys, which even --decrypt needs.")
    rows.with_hidden = True  # a soft-deleted row is in the backups too

    def rekey(row: Row) -> bool:
        try:
            return row.agent.rekey(decrypt=arguments.decrypt, commit=True, wait=arguments.wait)
        except InputError as error:  # it has grown past a limit
            raise StateError(error) from error

    done = list(rows.each_chosen(rekey, arguments.key, arguments.owner))
    facts = 0 if arguments.key is not None else _other_facts(rows, arguments)
    if rows.is_under_policy:
        terminal.warn("Row-level security may hide some rows from this role, and those were left.")
    if arguments.json:
        counts = {"rows": len(done), "rewritten": sum(done), "other_facts": facts}
        terminal.say_json({**counts, "skipped": rows.skipped})
    else:
        what = f"{sum(done):,} of {terminal.some(len(done), 'row')}"
        what += f", and {terminal.some(facts, 'fact')} of other owners" if facts else ""
        terminal.say(
            f"{'Decrypted' if arguments.decrypt else 'Rekeyed'} {what}.{rows.skipped_note}"
        )


def _other_facts(rows: Rows, arguments: argparse.Namespace) -> int:
    """Those of the owners who have no conversation, or none that could be read."""
    from ...orm.encryption import owners

    with rows.session() as session:
        chosen = list(owners.key_ids(session, rows.binding))
    if arguments.owner is not None:
        chosen = [owner for owner in chosen if owner == rows.owner_named(arguments.owner)]
    done = 0
    with counting(len(chosen), "owners") as advance:
        for owner in chosen:
            try:
                with rows.session() as session:
                    done += owners.rewrite(session, rows.binding, owner, decrypt=arguments.decrypt)
                    session.commit()
            except StateError as error:
                rows.skip(described(error))
            advance()
    return done
