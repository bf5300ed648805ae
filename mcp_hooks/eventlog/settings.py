"""The settings that the event log and the delivery worker take from the config."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from mcp_hooks.net.guard import Guard
from mcp_hooks.net.network import Network


@dataclass(frozen=True)
class DeliverySettings:
    """The settings as they are at one moment."""

    enabled: bool
    concurrency: int
    guard: Guard
    network: Network = field(default_factory=Network, kw_only=True)
    environment: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    redact: Callable[[str], str] = field(default=str, kw_only=True)


CurrentSettings = Callable[[], DeliverySettings]
"""Returns the current settings. Call it at each use, because a config edit replaces the settings."""
