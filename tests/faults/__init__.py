"""Calls through three processes while they are killed and suspended, the database fails and the receiver misbehaves."""
