"""Knows who wants which events. `matching.py` matches an event in its commit, and `late_matcher.py` does the rest."""
