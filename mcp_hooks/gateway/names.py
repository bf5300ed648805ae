"""Assigns the public names of upstreams' tools, prompts and resources, and maps each back to its upstream."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from mcp import InvalidUriTemplate, UriTemplate

from mcp_hooks._util.json import Json
from mcp_hooks._util.tool_names import public_name, with_hash
from mcp_hooks.calls.call import Route
from mcp_hooks.gateway.listings.fetching import Kind
from mcp_hooks.gateway.upstream import Upstream


@dataclass(frozen=True, slots=True, kw_only=True)
class UpstreamRoute(Route):
    """The route to a tool of an upstream server."""

    upstream: Upstream


@dataclass(frozen=True)
class Offer:
    """A tool, prompt or resource of an upstream, with its name there and its entry in that upstream's listing."""

    upstream: Upstream
    original: str
    item: Json
    may_be_renamed: bool

    @property
    def alias(self) -> str:
        """The name that permission rules match, whichever name the client sees."""
        return f"{self.upstream.name}_{self.original}"

    @property
    def uncut_name(self) -> str:
        return public_name(f"{self.upstream.prefix}_{self.original}" if self.upstream.prefix else self.original)

    @cached_property
    def route(self) -> UpstreamRoute:
        """Where the calls of this tool go."""
        return UpstreamRoute(
            source="proxied",
            server=self.upstream.name,
            name_at_server=self.original,
            definition=self.item,
            folders=self.upstream.folders,
            uncut_name=self.uncut_name if self.may_be_renamed else None,
            upstream=self.upstream,
        )


def _needs_change(name: str, longest: int) -> bool:
    return public_name(name, longest) != name


def offers(
    upstreams: Iterable[Upstream], kind: Kind, taken: Collection[str], *, rename: bool, longest: int
) -> dict[str, Offer]:
    """Assign public names. In a clash, mcp-hooks' own name wins, then an unchanged name, then the config's order."""
    wanted = [
        (
            f"{upstream.prefix}_{original}" if rename and upstream.prefix else original,
            Offer(upstream, original, item, rename),
        )
        for upstream in upstreams
        for original, item in upstream.listings[kind].items.items()
    ]
    names: dict[int, str] = {}
    owners = dict.fromkeys(taken, "mcp-hooks")
    for index, (name, offer) in sorted(enumerate(wanted), key=lambda each: _needs_change(each[1][1].original, longest)):
        name = public_name(name, longest) if rename else name
        if name in owners:
            clash = f"'{offer.original}' clashes with '{name}' of {owners[name]}"
            if not rename:
                offer.upstream.warn(f"{clash}, and is not offered.")
                continue
            name = with_hash(name, f"{offer.upstream.name}/{offer.original}", longest)
            offer.upstream.warn(f"{clash}, and is offered as '{name}'.")
        names[index], owners[name] = name, f"'{offer.upstream.name}'"
    return {names[index]: offer for index, (_, offer) in enumerate(wanted) if index in names}


def fits_template(template: str, uri: str) -> bool:
    with suppress(InvalidUriTemplate):
        return template == uri or UriTemplate.parse(template).match(uri) is not None
    return False
