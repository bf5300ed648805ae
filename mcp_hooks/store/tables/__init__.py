"""The queries, with one module for each table. Their SQL is in the `.sql` files of this folder."""
