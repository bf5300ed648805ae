"""Plugins: their loader, what they are given, and the built-in memory plugin."""
