"""`mcp-hooks status`: is it working, and does anything need me?"""

import click

from mcp_hooks.cli import output
from mcp_hooks.cli.common import config_option, json_option, load_config


@click.command()
@config_option
@json_option
def status(config_path: str | None, as_json: bool) -> None:
    """Say what is hooked and protected, and what needs you. Exits 1 if something does."""
    import asyncio
    from pathlib import Path

    from mcp_hooks.events.summary import counted
    from mcp_hooks.inspection.status import status_of

    found = asyncio.run(status_of(load_config(config_path, warn=False), Path.cwd()))
    if as_json:
        output.print_json(found)
    else:
        agents = [
            f"{each['client']} ({each['scope']}{'' if each['can_fire'] else ', see below'}"
            f"{'' if each['config'] == found['config'] else ', with the config ' + each['config']})"
            for each in found["clients"]
        ]
        last, size = found["last_event"], found["database"]["bytes"]
        packs = (
            f"the packs {', '.join(found['packs'])}"
            if found["packs"]
            else "no packs (`mcp-hooks install` turns them on)"
        )
        output.print_fields(
            {
                "hooked": ", ".join(agents) or "no coding agent",
                "config": found["config"] or "none",
                "protects": f"with {packs}, and {counted(found['rules'], 'rule')} of yours",
                "last event": f"{last['event']} at {output.local_time(last['timestamp'])}" if last else "none yet",
                "waiting": counted(len(found["waiting"]), "call"),
                "sends to": counted(len(found["subscriptions"]), "subscription"),
                "database": f"{found['database']['label']} ({f'{size / 1e6:,.1f} MB' if size else 'not made yet'})",
            }
        )
        output.say()
        for each in found["problems"]:
            output.say(f"{' '.join(each['problem'].splitlines())}\n    {each['command']}")
        if not found["problems"]:
            output.say("Nothing needs you.")
    raise click.exceptions.Exit(bool(found["problems"]))
