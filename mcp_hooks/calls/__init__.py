"""The steps around every tool call, whoever makes it. Start with `lifecycle.py`."""
