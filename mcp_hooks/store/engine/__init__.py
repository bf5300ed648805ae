"""Runs a function in a transaction, on SQLite or on PostgreSQL. Start with `database.py`."""
