"""Sends what is queued. `worker.py` leases deliveries, `sender.py` attempts them, and `settlement.py` records it."""
