"""Everything that is served over HTTP. `serving.py` puts the routes together."""
