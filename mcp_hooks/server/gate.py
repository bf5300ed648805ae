from mcp_hooks.gateway.eras import Context
from mcp_hooks.hooks import Hooks
from mcp_hooks.server.call import Call


class Gate:
    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks

    async def admit(self, ctx: Context, call: Call) -> None:
        if call.target.missing:
            raise call.target.missing
