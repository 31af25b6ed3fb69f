import json

from scripts import ROOT
from tests.migrations.roles import new_tenants
from tests.test_docs import blocks


def test_check_reports_an_open_table_and_migration_closes_it(shell, postgres_url, monkeypatch):
    shell.edit(shell.models, "agent()", 'agent(history="table")')
    shell.edit(shell.models, '"tickets"', '"tickets"\n    tenant: Mapped[str]')
    check, write = "sa-agent check app.models:Ticket", "sa-agent migration app.models:Ticket"
    [recipe] = [b for b in blocks(ROOT / "docs/existing-app.md", "sh") if check in b]
    lines = [line.partition("#")[0].strip() for line in recipe.splitlines()]
    assert lines == [check, write, "alembic upgrade head"]
    with new_tenants(postgres_url) as tenants:
        monkeypatch.setenv("DATABASE_URL", tenants.acting("owner", "acme").url)
        for line in ("sa-agent init", write, "alembic upgrade head", check):
            shell(line)
        tenants.protect("tickets", force=False)
        for what in ("row-level security", "forced row-level security"):
            status, out, _ = shell.run(f"{check} --json")
            [problem] = json.loads(out)["problems"]
            assert (status, problem["problem"]) == (1, "row_security")
            said = f"tickets has {what}, and tickets_agent_messages does not. Run `{write}`"
            assert problem["detail"].startswith(said)
            for line in (write, "alembic upgrade head", check):
                shell(line)
            tenants.owner.sql("ALTER TABLE tickets FORCE ROW LEVEL SECURITY")
        assert tenants.secured() == {"messages": True}

        tenants.admin.sql("ALTER TABLE tickets_agent_messages DISABLE ROW LEVEL SECURITY")
        tenants.admin.sql("INSERT INTO tickets (tenant, data) VALUES ('acme', '{}')")
        status, out, _ = shell.run(f"{check} --url {tenants.owner.url}")
        assert status == 1
        assert "tickets_agent_messages does not" in out
        assert "app.tenant" in out
        assert "BYPASSRLS" in out


def test_erase_claims_no_more_than_its_role_can_see(shell, postgres_url, monkeypatch):
    shell.edit(shell.models, "agent()", 'agent(owner="who")')
    shell.edit(
        shell.models, '"tickets"', '"tickets"\n    tenant: Mapped[str]\n    who: Mapped[int]'
    )
    erase = "sa-agent erase app.models:Ticket --owner 7 --yes"
    with new_tenants(postgres_url) as tenants:
        monkeypatch.setenv("DATABASE_URL", tenants.acting("owner", "acme").url)
        for line in "sa-agent init", "sa-agent migration app.models:Ticket", "alembic upgrade head":
            shell(line)
        tenants.protect("tickets")
        tenants.admin.sql("INSERT INTO tickets (tenant, who, data) VALUES ('acme', 7, '{}')")
        status, _, err = shell.run(f"{erase} --url {tenants.acting('app', 'other').url}")
        assert (status, "row-level security may hide some" in err) == (1, True)
        assert "and that this role can see (1 conversation)" in shell(erase)
