"""The schema, its migrations and every SQL statement, for SQLite and PostgreSQL."""
