"""One module for each table, beside a file of the same name with its SQL."""
