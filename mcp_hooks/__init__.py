"""Signed, redacted webhooks for what agents do through MCP.

The names in `__all__` are the public API. Every module below this one is private.
"""

from mcp_hooks.version import __version__

__all__ = ["Deny", "Hooks", "PluginContext", "RequireApproval", "VerificationError", "__version__", "attach", "verify"]

TYPE_CHECKING = False  # Type checkers know this name, and importing it from `typing` would slow every hook.
if TYPE_CHECKING:
    from mcp_hooks.hooks import Hooks
    from mcp_hooks.plugins.context import PluginContext
    from mcp_hooks.plugins.objections import Deny, RequireApproval
    from mcp_hooks.server.attach.attaching import attach
    from mcp_hooks.signatures import VerificationError, verify
else:
    # Names are loaded on first use, so that neither an agent's hook nor a receiver pays for what it does not need.
    _HOMES = {
        "Deny": "plugins.objections",
        "Hooks": "hooks",
        "PluginContext": "plugins.context",
        "RequireApproval": "plugins.objections",
        "VerificationError": "signatures",
        "attach": "server.attach.attaching",
        "verify": "signatures",
    }

    def __getattr__(name):
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'mcp_hooks' has no attribute {name!r}")
        return getattr(import_module(f"mcp_hooks.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
