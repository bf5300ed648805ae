"""Reads other programs' settings: MCP clients' lists of servers, and EVOKORE's permissions."""
