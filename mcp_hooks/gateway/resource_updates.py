"""Clients' subscriptions to resource updates, shared among the clients of each upstream."""

from mcp import MCPError

from mcp_hooks.gateway.directory import Directory
from mcp_hooks.gateway.upstream import Upstream
from mcp_hooks.protocol.eras import no_such_resource


class ResourceUpdates:
    """Subscribes to a resource with every upstream that may have it, because most accept a subscription to any URI."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory

    async def watch(self, uri: str) -> None:
        accepted, refusal = False, None
        for upstream in self._watching(uri) or await self._directory.resource_owners(uri):
            try:
                await upstream.watches.add(upstream.link, uri)
                accepted = True
            except MCPError as error:
                refusal = refusal or error
        if not accepted:
            raise refusal or no_such_resource(uri, modern=False)

    async def unwatch(self, uri: str) -> None:
        for upstream in self._watching(uri):
            await upstream.watches.remove(upstream.link, uri)

    def _watching(self, uri: str) -> list[Upstream]:
        return [upstream for upstream in self._directory.upstreams if uri in upstream.watches]
