"""Sends HTTP requests, and only to addresses that the guard allows. Start with `connections.py`."""
