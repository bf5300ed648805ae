"""Logs in to upstream servers. Only `sdk_client.py` and `signing_in.py` import the SDK's OAuth client."""
