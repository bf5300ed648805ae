"""Who sent a request."""

from collections.abc import Mapping
from typing import Any

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser

from mcp_hooks.auth.tokens import OurToken
from mcp_hooks.config import Config
from mcp_hooks.events.callers import LOCAL, Caller
from mcp_hooks.protocol.eras import Context

CREDENTIAL_KEY = "mcp_hooks.credential"
"""The key in a request's ASGI scope under which the HTTP server stores the credential that it accepted."""


def caller_of(ctx: Context, config: Config) -> Caller:
    return caller_from(ctx.request.scope if ctx.request else {}, client_name(ctx), config)


def caller_from(scope: Mapping[str, Any], client: str | None, config: Config) -> Caller:
    """Identify the caller. `scope` is the request's ASGI scope, empty on stdio. `client` is the client's own name."""
    return _identified(scope, client, config).with_sources(config.source_shares)


def _identified(scope: Mapping[str, Any], client: str | None, config: Config) -> Caller:
    user, credential = scope.get("user"), scope.get(CREDENTIAL_KEY)
    if isinstance(user, AuthenticatedUser):
        token = user.access_token
        if isinstance(token, OurToken):
            return Caller(
                token.client_id,
                token.client_id,
                admin=token.admin,
                has_token=True,
                roles=tuple(token.roles),
                credential=credential,
            )
        # This is a host server's own authentication. The prefix keeps its users from passing for `local`.
        name = token.subject or token.client_id
        return Caller(f"user:{name}", name)
    label = config.agent_id or (None if client is None else config.redactor.text(client)[:200])
    return Caller(
        config.agent_id or LOCAL,
        label,
        roles=() if scope else config.roles,
        project=None if scope else config.command_line.project,
        every_project=config.shares_projects,
        credential=credential,
    )


def client_name(ctx: Context) -> str | None:
    client = ctx.session.client_params
    return client.client_info.name if client else None


def is_authenticated(ctx: Context) -> bool:
    """Whether the caller is authenticated. A stdio caller always is, because that caller started the process."""
    return ctx.request is None or isinstance(ctx.request.scope.get("user"), AuthenticatedUser)
