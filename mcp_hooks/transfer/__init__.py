"""Exports, backs up, copies and prunes the database, for the commands `export` and `db`."""
