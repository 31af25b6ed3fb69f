"""PostgreSQL's row-level security, carried from the app's tables to the agent's."""
