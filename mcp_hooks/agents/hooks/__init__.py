"""Takes what an agent's hook reports through the same steps as an MCP call. Start with `agent_calls.py`."""
