"""Connects Alembic to the database in DATABASE_URL, or else to the one in alembic.ini."""

% if is_async:
import asyncio
% endif
import os
from logging.config import fileConfig

from alembic import context
from alembic.util import CommandError
% if is_async:
from sqlalchemy import Connection, make_url, pool
from sqlalchemy.ext.asyncio import create_async_engine
% else:
from sqlalchemy import Connection, create_engine, make_url, pool
% endif

% if models:
from ${models[0]} import ${models[1].partition(".")[0]}

target_metadata = ${models[1]}.metadata
% else:
# `alembic revision --autogenerate` needs your Base.metadata here. `sa-agent migration` does not.
target_metadata = None
% endif

config = context.config
if config.config_file_name is not None:
    fileConfig(config.config_file_name, disable_existing_loggers=False)

url = os.environ.get("DATABASE_URL") or config.get_main_option("sqlalchemy.url", "")
if not url:
    raise CommandError("No database is named. Set DATABASE_URL, or sqlalchemy.url in alembic.ini.")


def migrate(connection: Connection | None = None) -> None:
    context.configure(
        connection=connection,
        url=url,
        target_metadata=target_metadata,
        literal_binds=connection is None,
        dialect_opts={"paramstyle": "named"},
        # SQLite alters little in place, so a revision must rebuild the table in a batch.
        render_as_batch=make_url(url).get_backend_name() == "sqlite",
    )
    with context.begin_transaction():
        context.run_migrations()


% if is_async:
async def migrate_online() -> None:
    async with create_async_engine(url, poolclass=pool.NullPool).connect() as connection:
        await connection.run_sync(migrate)


% endif
if context.is_offline_mode():
    migrate()
else:
% if is_async:
    asyncio.run(migrate_online())
% else:
    with create_engine(url, poolclass=pool.NullPool).connect() as connection:
        migrate(connection)
% endif
