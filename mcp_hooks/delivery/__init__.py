"""Sends queued deliveries: `worker.py` leases them, `sender.py` sends them, and `settlement.py` records results."""
