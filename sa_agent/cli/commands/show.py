"""Show a row's conversation, its facts, and the calls that wait."""

from __future__ import annotations

import argparse

from .. import options, terminal, transcript
from ..database import on_rows
from ..rows import Rows
from ..tables import cell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_key(parser)
    options.add_filters(parser)
    parser.add_argument("--limit", type=options.count, metavar="N", help="only the newest N")
    about = "also the messages that were regenerated or edited"
    parser.add_argument("--with-superseded", action="store_true", help=about)
    options.add_json(parser)


@on_rows("Cannot show")
def run(rows: Rows, arguments: argparse.Namespace) -> None:
    with rows.one(arguments.key) as row:
        agent = row.agent
        messages = agent.messages(
            limit=arguments.limit,
            superseded=arguments.with_superseded,
            **options.filters(arguments),
        )
        usage, summary, pending = agent.usage(), agent.summary(), agent.pending()
        deferred = agent.deferred()
        facts = agent.facts() if rows.binding.spec.config.facts else {}
    if arguments.json:
        about = {"usage": usage, "summary": summary, "facts": facts, "pending": pending}
        terminal.say_json(
            {"key": row.key.plain, **about, "deferred": deferred, "messages": messages}
        )
        return
    terminal.heading(
        f"{row.label}: {terminal.some(usage.total_tokens, 'token')}, {cell(usage.cost)}"
    )
    for key, value in facts.items():
        terminal.say(f"Fact {cell({key: value})}")
    if summary:
        terminal.say(
            f"Summary of #{summary.first_seq} to #{summary.last_seq}: {cell(summary.text)}"
        )
    terminal.say()
    transcript.show(messages)
    if not messages:
        terminal.say("No messages.")
    transcript.say_waiting(*pending, *deferred)
