"""Writes the references that come from the code. Run `make docs`; a test fails while they are stale."""

import json
from pathlib import Path

import click

from mcp_hooks import config
from mcp_hooks.cli.group import main
from mcp_hooks.config.models.config_file import ConfigFile
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.models import Common
from mcp_hooks.runtime import Runtime
from mcp_hooks.server.proxy_server import ProxyServer

HERE = Path(__file__).parent
NOTICE = "<!-- Made by `make docs` from the code. Edit docs/generate.py or the code, not this file. -->"


def type_of(schema):
    if "const" in schema or "enum" in schema:
        return " or ".join(f"`{json.dumps(value)}`" for value in schema.get("enum", [schema.get("const")]))
    if "anyOf" in schema:
        return " or ".join(type_of(choice) for choice in schema["anyOf"] if choice.get("type") != "null")
    return f"list of {type_of(schema['items'])}s" if schema.get("items") else schema["type"]


def field_table(schema, heading, mark):
    rows = [f"| {heading} | Type | |", "|---|---|---|"]
    for name, field in schema["properties"].items():
        notes = [mark(name in schema.get("required", ()), field), field.get("description", "")]
        rows.append(f"| `{name}` | {type_of(field)} | {' '.join(filter(None, notes))} |")
    return "\n".join(rows) if schema["properties"] else ""


def events_page():
    def table(model):
        return field_table(
            model.model_json_schema(), "Field", lambda required, field: "Optional." * (field.get("default", 0) is None)
        )

    parts = [
        "# Events",
        "Every event has an id, a time, a type and `data`, and is logged whether or not anyone subscribes. "
        "[Receiving](receiving.md) shows the bodies, and [security](security.md) who gets which events and what "
        "is redacted.",
        "Every event's `data` has these fields. So do the `<plugin>.<event>` types of [plugins](plugins.md).",
        table(Common),
    ]
    for name, known in Catalogue().types.items():
        parts += [f"## {name}", known.description, table(known.model)]
    return parts


def tools_page():
    def mark(required, field):
        return "Required." if required else f"Default `{json.dumps(field['default'])}`." if "default" in field else ""

    toolbox = ProxyServer(Runtime(config.load(HERE.parent / "mcp.config.json")), {}, http=False, wrap=False).toolbox
    tools = [tool.definition for tool in toolbox.values()]
    size = len(json.dumps({"tools": tools}, separators=(",", ":")))
    parts = [
        "# Tools",
        f"The {len(tools)} built-in tools, as a model reads them. Their whole `tools/list` is {size / 1000:.1f} KB of "
        "compact JSON. Each result is JSON, in `structuredContent` and in a text block, and may have more fields than "
        'are named here. An optional argument that is `null`, `""`, `[]` or `{}` counts as not given, except that '
        "`retry_schedule: []` means no retries and `ids: []` chooses nothing. "
        "[Subscriptions](subscriptions.md) and [memory](memory.md) explain them.",
    ]
    for tool in tools:
        returns = ", ".join(f"`{name}`" for name in tool["outputSchema"]["properties"])
        only_reads = " It only reads." * tool["annotations"].get("readOnlyHint", False)
        description = tool["description"].replace("<", "&lt;").replace("*", "\\*")
        parts += [f"## {tool['name']}", description, field_table(tool["inputSchema"], "Argument", mark)]
        parts.append(f"Returns {returns}.{only_reads}")
    return parts


def command_help(command, parent, name):
    context = click.Context(command, parent, name, terminal_width=110, **command.context_settings)
    yield from [f"## {context.command_path}", f"```text\n{command.get_help(context)}\n```"]
    for child_name, child in getattr(command, "commands", {}).items():
        if not child.hidden:
            yield from command_help(child, context, child_name)


def cli_page():
    return [
        "# Commands",
        "The commands work on the database, whether or not a server runs, and say on stderr which config and database "
        "they use. With `--json`, a listing is one array of objects that each have an `id`.",
        *command_help(main, None, "mcp-hooks"),
    ]


def files():
    pages = {"events.md": events_page(), "tools.md": tools_page(), "commands.md": cli_page()}
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | ConfigFile.model_json_schema()
    texts = {name: "\n\n".join(filter(None, [NOTICE, *parts])) for name, parts in pages.items()}
    return {
        HERE / name: text + "\n"
        for name, text in (texts | {"config.schema.json": json.dumps(schema, indent=2)}).items()
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
