"""Where the user's own config is, outside any project. An agent's hook imports this, so it imports little."""

import os
import sys


def user_config_file() -> str:
    """The file that `install` makes. It may not exist."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    # This is what platformdirs answers on Linux, and importing it would take longer than the rest of a hook.
    if sys.platform == "linux" and os.path.isabs(folder):
        return os.path.join(folder, "mcp-hooks", "mcp.config.json")
    from platformdirs import user_config_path

    return str(user_config_path("mcp-hooks") / "mcp.config.json")
