"""Calls through three processes while they are killed, the database crashes and the receiver misbehaves."""
