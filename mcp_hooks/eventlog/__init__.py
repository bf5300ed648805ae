"""Commits events. One goes through `emitter.py`, `journal.py` and `publisher.py`, which queues its deliveries too."""
