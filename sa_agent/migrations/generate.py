"""Writes a revision with one agent's changes and nothing else, through the app's own env.py."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from alembic.autogenerate import RevisionContext
from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Table, inspect

from ..errors import ConfigError
from ..orm.binding import binding_of
from ..orm.schema import AgentSchema, schemas_of
from ..sql.names import FACTS, PASSAGES, QUEUE, VECTORS, child_name
from . import plugin
from .compare import ONLY
from .compare.removed import is_feature_table
from .plan import tables_of
from .templates import FOLDER


def write_revision(
    config: Config,
    script: ScriptDirectory,
    cls: type,
    *,
    message: str | None = None,
    url: URL | None = None,
) -> Path:
    """``url`` is the database that env.py must connect to, if the caller insists on one."""
    schema, heads = binding_of(cls).schema, script.get_heads()
    if len(heads) > 1:
        raise ConfigError(
            f"The revisions have {len(heads)} heads ({', '.join(sorted(heads))}). "
            "Join them with `alembic merge heads`, upgrade, and try again."
        )
    unset = dict.fromkeys(("rev_id", "branch_label", "version_path", "depends_on"))
    arguments = {"message": message or f"{cls.__name__} agent", "head": "head", **unset}
    revisions = RevisionContext(config, script, {**arguments, "sql": False, "splice": False})
    compared: list[MigrationContext] = []

    def compare(current: Any, context: MigrationContext) -> list[Any]:
        assert context.connection is not None
        if compared:
            raise ConfigError(
                "env.py migrates several databases. Use `alembic revision --autogenerate`."
            )
        compared.append(context)
        _check_database(context.connection, url)
        if set(script.get_revisions(current)) != set(script.get_revisions("heads")):
            raise ConfigError(
                f"The database is at {', '.join(current) or 'no revision'}, behind the head "
                f"{heads[0]}. Run `alembic upgrade head` first."
            )
        context.opts.update(_only(schema, context))
        revisions.run_autogenerate(current, context)
        return []

    options: dict[str, Any] = {"template_args": revisions.template_args, "dont_mutate": True}
    with EnvironmentContext(config, script, fn=compare, revision_context=revisions, **options):
        script.run_env()
    if not compared:
        raise ConfigError(f"{script.env_py_location} never calls context.run_migrations().")
    if not any(r.upgrade_ops and r.upgrade_ops.as_diffs() for r in revisions.generated_revisions):
        raise ConfigError(f"Nothing to do: the database has all that {cls.__name__}'s agent needs.")
    # Alembic looks for script.py.mako in `dir`, and for the revisions there too unless told.
    script.version_locations = script.version_locations or [script.versions]
    script.dir = str(FOLDER)
    return next(Path(written.path) for written in list(revisions.generate_scripts()) if written)


def _only(schema: AgentSchema, context: MigrationContext) -> dict[str, Any]:
    """Options that stand in for those of env.py, which may name no metadata or filter us out."""
    assert context.connection is not None
    tables = _with_missing(context.connection, tables_of(schema))
    default = context.dialect.default_schema_name
    places = {None if table.schema == default else table.schema for table in tables}
    perhaps_former = {child_name(schema.table, end) for end in (FACTS, PASSAGES, VECTORS, QUEUE)}

    def include_name(name: str | None, kind: str, parents: Any) -> bool:
        if kind == "table":
            return name in perhaps_former or any(name == table.name for table in tables)
        return kind != "schema" or name in places

    def include_object(item: Any, name: str, kind: str, reflected: bool, _: Any) -> bool:
        if kind == "table" and reflected:
            beside = (item.schema or default) == (schema.table.schema or default)
            return beside and name in perhaps_former and is_feature_table(item)
        return kind != "table" or item in tables

    return {
        ONLY: schema,
        "target_metadata": schema.table.metadata,
        "include_schemas": places != {None},
        "include_name": include_name,
        "include_object": include_object,
        "autogenerate_plugins": ["alembic.autogenerate.*", plugin.NAME],
        "upgrade_token": "upgrades",
        "downgrade_token": "downgrades",
        "alembic_module_prefix": "op.",
        "sqlalchemy_module_prefix": "sa.",
        "user_module_prefix": None,
    }


def _with_missing(connection: Connection, ours: list[Table]) -> list[Table]:
    """Adds the tables that the database lacks, and without which it cannot create ours."""
    inspector, tables = inspect(connection), list(ours)

    def is_missing(table: Table) -> bool:
        return not inspector.has_table(table.name, table.schema)

    for table in filter(is_missing, tables):  # which reaches those appended meanwhile
        needed = [key.column.table for key in table.foreign_keys]
        needed += [own for agent in schemas_of(table) for own in agent.own_tables]
        tables += [t for t in dict.fromkeys(needed) if t not in tables and is_missing(t)]
    return tables


def _check_database(connection: Connection, wanted: URL | None) -> None:
    used = connection.engine.url
    parts = ("host", "port", "database")
    if wanted and any(getattr(used, part) != getattr(wanted, part) for part in parts):
        raise ConfigError(f"env.py ignores --url and connects to {used!r}. Set the URL there.")
