"""The Alembic plugin, which every ``import alembic`` loads while Alembic is still half imported.

So nothing here imports Alembic at the top, and the rest waits until a run meets an agent.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alembic.autogenerate.api import AutogenContext
    from alembic.operations.ops import UpgradeOps
    from alembic.runtime.plugins import Plugin
    from alembic.util import PriorityDispatchResult

NAME = "alembic.autogenerate.sa_agent"

#: In the name of every table that an agent adds.
_INFIX = "_agent_"
#: The ``sql`` store makes these itself, perhaps in the app's database.
_STORE_TABLES = ("sa_agent_records", "sa_agent_states")


def setup(plugin: Plugin) -> None:
    from alembic.util import DispatchPriority

    plugin.add_autogenerate_comparator(
        _hide_search_indexes, "autogenerate", "sa_agent_search", priority=DispatchPriority.FIRST
    )
    # Last, in order to revise what Alembic's own comparators found.
    plugin.add_autogenerate_comparator(
        _compare, "autogenerate", "sa_agent", priority=DispatchPriority.LAST
    )


def _hide_search_indexes(context: AutogenContext, upgrade: UpgradeOps) -> PriorityDispatchResult:
    """They are in no metadata, so Alembic would log them as removed, and drop them."""
    from alembic.util import PriorityDispatchResult

    from .compat import add_name_filter

    def include_name(name: str | None, kind: str, parents: Any) -> bool:
        table = name if kind == "table" else parents.get("table_name")
        if not (name and table and _INFIX in table):
            return True
        if table in _STORE_TABLES:
            return any(own.name == table for own in context.sorted_tables)
        from ..sql.dialects.postgresql import reflect_vectors
        from .memory.search_indexes import is_search_index

        reflect_vectors()  # the last agent may be gone from the models
        return not is_search_index(context.inspector, kind, name, table, parents["schema_name"])

    add_name_filter(context, include_name)
    return PriorityDispatchResult.CONTINUE


def _compare(context: AutogenContext, upgrade: UpgradeOps) -> PriorityDispatchResult:
    from alembic.util import PriorityDispatchResult

    from ..orm.schema import schemas_of

    tables = context.sorted_tables if context.metadata is not None else []
    schemas = [schema for table in tables for schema in schemas_of(table)]
    # The last agent may be what this revision removes.
    if schemas or any(_INFIX in getattr(op, "table_name", "") for op in upgrade.ops):
        from .compare import revise

        revise(context, upgrade, schemas)
    return PriorityDispatchResult.CONTINUE
