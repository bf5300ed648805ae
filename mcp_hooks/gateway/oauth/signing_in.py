"""The steps of `mcp-hooks login` and `mcp-hooks logout`."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio
from mcp.client.oauth import Challenge, OAuthError, Tokens, UserAuth

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.gateway.oauth.callback import Callback, listening
from mcp_hooks.gateway.oauth.sdk_client import OAuthClient, in_words
from mcp_hooks.operations.logins import Logins, Wanted

_PERSON_MINUTES = 10

Invitation = Callable[[str, Callback], None]
"""A callback that shows the user the login link, and passes whatever the user pastes to the `Callback`."""


async def log_in(name: str, entry: ServerEntry, logins: Logins, invite: Invitation) -> Tokens:
    """Get and store new tokens. Until that has succeeded, an earlier login stays in force."""
    url = entry.url or ""
    state = await logins.state(url)
    if state.has_foreign_note or state.has_foreign_tokens:
        raise HooksError(
            f"'{name}' is used with another secret key, under which this login could not be read. Set "
            f"MCP_HOOKS_SECRET_KEY as your server has it. If that key is gone, first run: "
            f"{logins.command('logout', name)}"
        )
    client = OAuthClient(entry, logins)
    with _failing_as(f"The login to '{name}' failed."):
        auth = await client.configured()
        if client.oauth.needs_no_person:
            tokens = await auth.refresh()
        else:
            tokens = await _ask_person(client, auth, state.wanted, invite)
    await logins.complete(url)
    return tokens


async def _ask_person(client: OAuthClient, auth: UserAuth, wanted: Wanted | None, invite: Invitation) -> Tokens:
    # The refusal that a running server met may name scopes that the server does not mention otherwise.
    params = wanted.challenge if wanted else None
    challenge = None if params is None else Challenge(server_url=auth.server_url, params=params)
    session_id = secrets.token_hex(16)
    async with listening(client.oauth) as callback:
        request = await auth.start_authorization(challenge, session_id=session_id, redirect_uri=callback.redirect_uri)
        callback.state = request.state
        invite(request.url, callback)
        with anyio.move_on_after(_PERSON_MINUTES * 60) as waiting:
            address = await callback.address
    if waiting.cancelled_caught:
        raise HooksError(f"Nobody logged in within {_PERSON_MINUTES} minutes. Run the command again.")
    await auth.finish_authorization(address, session_id=session_id)
    if (tokens := await auth.get_tokens()) is None:
        raise HooksError("A logout removed the login as soon as it was made.")
    return tokens


async def log_out(name: str, entry: ServerEntry, logins: Logins) -> bool:
    """Delete all that is stored for the server, and return whether the provider has revoked its tokens."""
    client = OAuthClient(entry, logins)
    with _failing_as(f"The logout from '{name}' failed."):
        auth = await client.configured(may_discover=False)
        if await auth.get_tokens() is None:  # The tokens may be those of earlier settings.
            auth = client.without_client()
        is_revoked = await auth.delete_tokens()
    await logins.forget(entry.url or "")
    return is_revoked


@contextmanager
def _failing_as(sentence: str) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise HooksError(f"{sentence} {in_words(error)}") from None
