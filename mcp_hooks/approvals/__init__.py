"""Asks a person about a call. The call waits in `waiting.py`, and `requests.py` takes the decision."""
