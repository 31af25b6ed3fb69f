"""A PostgreSQL database used by roles that row-level security applies to."""

import uuid
from contextlib import contextmanager

from sqlalchemy import make_url

from tests.support.apps import new_database

from .project import Database


class Tenants:
    """``owner`` runs the migrations, ``app`` only reads and writes, and ``admin`` sees all."""

    def __init__(self, url, roles):
        self._url, self._roles, self._opened = url, roles, []
        self.admin, self.owner = self._open(url), self.acting("owner")
        owner, app = roles["owner"], roles["app"]
        self.admin.sql("CREATE EXTENSION vector")
        self.admin.sql(f"GRANT CREATE ON DATABASE {url.database} TO {owner}")
        self.admin.sql(f"GRANT ALL ON SCHEMA public TO {owner}")
        for kind in ("TABLES", "SEQUENCES", "SCHEMAS"):
            self.owner.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {app}")

    def acting(self, role, tenant=None):
        url = make_url(self._url).set(username=self._roles[role], password="secret")
        settings = {"options": f"-c app.tenant={tenant}"} if tenant else {}
        return self._open(url.update_query_dict(settings))

    def protect(self, *tables, force=True):
        """With no tenant set, reading such a table is an error."""
        for table in tables:
            self.owner.sql(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
            rule = "tenant = current_setting('app.tenant')"
            self.owner.sql(f"CREATE POLICY by_tenant ON {table} USING ({rule})")
            if force:
                self.owner.sql(f"ALTER TABLE {table} FORCE ROW LEVEL SECURITY")

    def secured(self):
        """For each of the agent's tables with row-level security, whether that is forced."""
        rows = self.admin.sql(
            "SELECT split_part(relname, '_agent_', 2), relforcerowsecurity FROM pg_class "
            "WHERE relrowsecurity AND relname ~ '_agent_'"
        )
        return dict(map(tuple, rows))

    def close(self):
        for database in self._opened:
            database.engine.dispose()

    def _open(self, url):
        self._opened.append(Database(url.render_as_string(hide_password=False)))
        return self._opened[-1]


@contextmanager
def new_tenants(server_url):
    server = Database(server_url)
    roles = {role: f"{role}_{uuid.uuid4().hex[:12]}" for role in ("owner", "app")}
    for name in roles.values():
        server.sql(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'")
    try:
        with new_database(server_url) as url:
            tenants = Tenants(url, roles)
            try:
                yield tenants
            finally:
                tenants.close()
    finally:
        server.sql(f"DROP ROLE {', '.join(roles.values())}")
        server.engine.dispose()
