"""The gate's step that asks the plugins' `before_call` checks."""

from collections.abc import Callable, Collection
from copy import deepcopy

import anyio

from mcp_hooks._util.errors import describe
from mcp_hooks._util.logs import Throttle, log
from mcp_hooks._util.tasks import call_user_function
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.recorder import shown_reason
from mcp_hooks.config import LiveConfig
from mcp_hooks.events.callers import current_caller
from mcp_hooks.plugins.context import Plugin
from mcp_hooks.plugins.objections import CallView, Deny, RequireApproval

CHECK_SECONDS = 5


class PluginChecks:
    """The checks in force. A file's checks stay until its next version has loaded, so a reload leaves no gap."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._plugins: dict[str, Plugin] = {}
        """By file, the last version that loaded, if that version has checks."""
        self._missing: dict[str, str] = {}
        """By file, the name of a plugin that should check calls, but of which no version with checks has loaded."""
        self._throttle = Throttle()

    def note_loaded(self, file: str, plugin: Plugin) -> None:
        self._missing.pop(file, None)
        if plugin.checks:
            self._plugins[file] = plugin
        else:
            self._plugins.pop(file, None)

    def note_failed(self, file: str, name: str, *, names_before_call: bool) -> None:
        if file in self._plugins:
            log.warning("The earlier before_call checks of %s stay in force until it loads.", file)
        elif names_before_call:
            self._missing[file] = name
            log.warning("Calls are denied until %s loads, because it uses before_call.", file)

    def keep_only(self, files: Collection[str]) -> None:
        """Drop the checks of the plugins that the operator has removed."""
        self._plugins = {file: plugin for file, plugin in self._plugins.items() if file in files}
        self._missing = {file: name for file, name in self._missing.items() if file in files}

    async def __call__(self, call: Call) -> Decision | None:
        # Without reload_plugins, only a restart could bring in the mended plugin.
        if self._missing and (call.route.source, call.tool) != ("builtin", "reload_plugins"):
            name = next(iter(self._missing.values()))
            return Decision("deny", f"plugin:{name}", "A plugin that checks calls did not load.", retry_after=0)
        checks = [(plugin.name, check) for plugin in self._plugins.values() for check in plugin.checks]
        strictest: Decision | None = None
        for name, check in checks:
            decision = await self._ask(name, check, call)
            strictest = strictest.or_stricter(decision) if strictest else decision
            if strictest and strictest.denies:
                break
        return strictest

    async def _ask(self, name: str, check: Callable[[CallView], object], call: Call) -> Decision | None:
        redactor = self._config.current.redactor
        token = current_caller.set(call.caller)  # An event that the check emits belongs to the call's caller.
        try:
            with anyio.move_on_after(CHECK_SECONDS) as limit:
                answer = await call_user_function(check, _view_of(call))
        except Exception as error:
            return self._failed(name, f"failed with {shown_reason(describe(error), call, redactor)}")
        finally:
            current_caller.reset(token)
        if limit.cancel_called:
            return self._failed(name, f"did not return within {CHECK_SECONDS} s")
        if answer is None:
            return None
        if not isinstance(answer, Deny | RequireApproval):
            return self._failed(name, f"returned a {type(answer).__name__}, not None, Deny(…) or RequireApproval(…)")
        reason = shown_reason(str(answer.reason or ""), call, redactor)
        if isinstance(answer, Deny):
            return Decision("deny", f"plugin:{name}", reason)
        return Decision("require_approval", f"plugin:{name}", reason, is_plain=False)

    def _failed(self, name: str, cause: str) -> Decision:
        self._throttle.warn("plugin_check_failed", name, f"A call is denied: a check of the plugin {name} {cause}.")
        return Decision("deny", f"plugin:{name}", "A plugin could not check it.", retry_after=0)


def _view_of(call: Call) -> CallView:
    annotations = call.route.definition.get("annotations")
    return CallView(
        id=call.id,
        tool=call.tool,
        server=call.route.server,
        source=call.route.source,
        caller=call.caller.name,
        roles=call.caller.roles,
        conversation_id=call.conversation,
        annotations=deepcopy(annotations) if isinstance(annotations, dict) else {},
        arguments=deepcopy(call.arguments),
    )
