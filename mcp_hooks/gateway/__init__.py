"""The upstream servers: started, supervised, and reached as if mcp-hooks were not there."""
