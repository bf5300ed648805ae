"""Takes the log elsewhere: what the commands `export` and `db` do."""
