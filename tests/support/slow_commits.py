"""A commit on PostgreSQL that stays open."""

from mcp_hooks.store.engine.database import Tx


def commit_slowly(connection, hooks, **data):
    """Send an event as the engine does, in the connection's transaction, which stays open."""
    tx = Tx(hooks.database, connection.cursor())
    hooks.publisher.publish(tx, [hooks.factory.custom("test.tick", data, None)])
    connection.execute(*tx.final_statements[0])
