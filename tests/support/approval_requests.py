"""Makes requests for approval."""

from mcp_hooks.approvals.requests import ApprovalSubject
from mcp_hooks.events.callers import Caller

ANN = Caller("ann", "ann")


async def request(hooks, caller=ANN, tool="t", **arguments):
    subject = ApprovalSubject(
        caller=caller, tool=tool, server=None, shown_arguments=arguments, identity=(None, tool, arguments)
    )
    return await hooks.approvals.request(subject)
