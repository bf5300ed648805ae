"""Commits events. Each passes `emitter.py`, `journal.py` and then `publisher.py`, which also queues its deliveries."""
