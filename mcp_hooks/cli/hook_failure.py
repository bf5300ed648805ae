"""What a hook says when the rules could not be asked: a denial before a tool, and no objection at any other time."""

import sys

from mcp_hooks.daemon.messages import Request

_DENIES_IN_EVERY_CLIENT = 2


def answer_to_failure(request: Request, cause: str) -> tuple[bytes, int]:
    """Returns what to print, and the exit code."""
    try:
        return _in_the_clients_form(request, cause)
    except Exception as error:  # Even a broken installation must not let the tool run.
        print(f"mcp-hooks: error: {cause} ({error!r})", file=sys.stderr)
        return b"", _DENIES_IN_EVERY_CLIENT


def _in_the_clients_form(request: Request, cause: str) -> tuple[bytes, int]:
    from mcp_hooks._util.logs import printable
    from mcp_hooks.agents import clients

    if request.client in clients.CLIENTS:
        reason = f"mcp-hooks could not check this call, so it is denied. {cause}"
        denial = clients.refuse(request.client, request.event, request.payload, reason)
        if not denial:
            print(f"mcp-hooks: warning: This event may not be recorded. {printable(cause)}", file=sys.stderr)
        return denial, 0
    known = ", ".join(clients.CLIENTS)
    print(f"mcp-hooks: error: There is no client {request.client!r}. Choose from: {known}.", file=sys.stderr)
    event = request.event or _event_in(request.payload)
    stages = {client.events.get(event) for client in clients.CLIENTS.values()} - {None}
    return b"", 0 if stages and "before" not in stages else _DENIES_IN_EVERY_CLIENT


def _event_in(payload: bytes) -> str:
    import json

    try:
        return str(json.loads(payload)["hook_event_name"])
    except (ValueError, LookupError, TypeError):
        return ""
