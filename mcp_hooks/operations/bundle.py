"""All the operations together, for the CLI and the console, which offer every one of them."""

from dataclasses import dataclass

from mcp_hooks.approvals.requests import Approvals
from mcp_hooks.delivery.inbox import Inbox
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.operations.calls import Calls
from mcp_hooks.operations.conversations import ConversationList
from mcp_hooks.operations.deliveries import Deliveries
from mcp_hooks.operations.event_webhooks import EventWebhooks
from mcp_hooks.operations.feed import Feed
from mcp_hooks.operations.history import History
from mcp_hooks.operations.logins import Logins
from mcp_hooks.operations.publishing import Publishing
from mcp_hooks.operations.spent_keys import SpentKeys
from mcp_hooks.operations.subscriptions import Subscriptions
from mcp_hooks.operations.tool_changes import ToolChanges


@dataclass(frozen=True, kw_only=True)
class Operations:
    """Everything that a person or an agent can look at or change."""

    catalogue: Catalogue
    subscriptions: Subscriptions
    deliveries: Deliveries
    approvals: Approvals
    calls: Calls
    conversations: ConversationList
    history: History
    feed: Feed
    inbox: Inbox
    publishing: Publishing
    event_webhooks: EventWebhooks
    tool_changes: ToolChanges
    spent_keys: SpentKeys
    logins: Logins
