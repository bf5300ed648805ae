"""Every SQL statement, for SQLite and PostgreSQL: `engine/` runs transactions, and `tables/` has what runs in them."""
