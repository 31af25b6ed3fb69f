"""SQLAlchemy Core only: column types, expressions, child tables and each database's own ways."""
