"""Measures mcp-hooks beside other ways to reach the same child, in one run, with real processes. Needs Linux."""
