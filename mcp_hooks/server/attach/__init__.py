"""The hooks inside a server of your own, with no proxy. Start with `attaching.py`."""
