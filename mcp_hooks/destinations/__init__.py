"""One small module for each kind of receiver. To add one, subclass `web.WebDestination` and list it here."""

from mcp_hooks.destinations.ai_memory import AiMemory
from mcp_hooks.destinations.base import Destination
from mcp_hooks.destinations.command import Command
from mcp_hooks.destinations.conversation import Conversation
from mcp_hooks.destinations.discord import Discord
from mcp_hooks.destinations.elasticsearch import Elasticsearch
from mcp_hooks.destinations.ntfy import Ntfy
from mcp_hooks.destinations.otlp import Otlp
from mcp_hooks.destinations.signed import Evokore, McpEvents, Standard
from mcp_hooks.destinations.slack import Slack
from mcp_hooks.destinations.splunk import Splunk
from mcp_hooks.destinations.template import Templated

MCP_EVENTS = McpEvents()
CONVERSATION = Conversation()
FORMATS: dict[str, Destination] = {
    "standard": Standard(),
    "evokore": Evokore(),
    "ai-memory": AiMemory(),
    "slack": Slack(),
    "otlp": Otlp(),
    "splunk": Splunk(),
    "elasticsearch": Elasticsearch(),
    "discord": Discord(),
    "ntfy": Ntfy(),
    "template": Templated(),
    "command": Command(),
}
"""By the name that a subscription gives as its `format`."""
