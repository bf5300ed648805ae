"""Decides whether a call may run. `gate.py` asks `rule_set.py`, which tests each rule with `matching.py`."""
