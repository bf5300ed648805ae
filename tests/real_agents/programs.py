"""How to run each real agent once, with no terminal, against the stand-in model."""

import json
import shutil
import socket
import subprocess
from pathlib import Path

from tests.real_agents.stand_in_model import ToolCall

PROGRAMS = Path(__file__).parent / "node_modules/.bin"
PROMPT = "Run the commands."
DUMMY_KEY = "not-a-real-key"


def require_loopback_only():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"The agents may run only where lo is the one interface, not with {interfaces}."


class Agent:
    """An agent with a new home folder, a project folder, and none of this process's variables.

    Its own permissions allow every tool that is used, so whatever stops a call is our hook.
    """

    name: str
    """The client's name in `mcp-hooks install`."""
    shell_tool: str
    """The name that its hooks give to its shell."""
    command: tuple[str, ...]

    def __init__(self, folder, model_url):
        self.home = folder / "home"
        self.workspace = folder / "workspace"
        self.log = folder / "agent.log"
        temporary = folder / "tmp"
        for made in (self.home, self.workspace, temporary):
            made.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(temporary),
            "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
        }
        self.point_at(model_url)

    def point_at(self, model_url):
        """Write the settings and variables that make the agent use the stand-in model."""
        raise NotImplementedError

    def shell(self, command):
        return ToolCall(self.shell_tool, {"command": command})

    def write(self, file, line):
        """A call of the agent's own tool for making a file."""
        raise NotImplementedError

    def mcp(self, server, tool, arguments):
        raise NotImplementedError

    def write_settings(self, path, text):
        file = self.home / path
        file.parent.mkdir()
        file.write_text(text)

    def start(self):
        require_loopback_only()
        program, *arguments = self.command
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(
                [PROGRAMS / program, *arguments], cwd=self.workspace, env=self.environment, **streams
            )


class ClaudeCode(Agent):
    """Anthropic's Claude Code."""

    name = "claude-code"
    shell_tool = "Bash"
    command = ("claude", "-p", PROMPT, "--permission-mode", "default", "--allowedTools", "Bash,Write,mcp__hooks")

    def point_at(self, model_url):
        self.environment |= {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": DUMMY_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def write(self, file, line):
        return ToolCall("Write", {"file_path": str(file), "content": f"{line}\n"})

    def mcp(self, server, tool, arguments):
        return ToolCall(f"mcp__{server}__{tool}", arguments)


class Codex(Agent):
    """OpenAI's Codex CLI. A person trusts new hooks in its `/hooks` screen, and here a flag does."""

    name = "codex"
    shell_tool = "Bash"
    # Codex's own sandbox needs kernel features that many containers lack, and nobody is there to answer its prompts.
    command = (
        *("codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust"),
        *("--dangerously-bypass-approvals-and-sandbox", PROMPT),
    )

    def point_at(self, model_url):
        lines = [
            # Codex offers `apply_patch` only to a model whose name it knows.
            'model = "gpt-5.5"',
            'model_provider = "stand-in"',
            "[model_providers.stand-in]",
            'name = "Stand-in"',
            f'base_url = "{model_url}/v1"',
            'wire_api = "responses"',
        ]
        self.write_settings(".codex/config.toml", "\n".join(lines) + "\n")

    def shell(self, command):
        return ToolCall("exec_command", {"cmd": command, "login": False})

    def write(self, file, line):
        return ToolCall("apply_patch", f"*** Begin Patch\n*** Add File: {file.name}\n+{line}\n*** End Patch\n")

    def mcp(self, server, tool, arguments):
        return ToolCall(tool, arguments, namespace=f"mcp__{server}")


class Gemini(Agent):
    """Google's Gemini CLI."""

    name = "gemini"
    shell_tool = "run_shell_command"
    command = ("gemini", "--model", "gemini-2.5-flash", "--yolo", "--prompt", PROMPT)

    def point_at(self, model_url):
        self.environment |= {
            "GOOGLE_GEMINI_BASE_URL": model_url,
            "GEMINI_API_KEY": DUMMY_KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
        }
        self.write_settings(".gemini/settings.json", json.dumps(settings))

    def write(self, file, line):
        return ToolCall("write_file", {"file_path": str(file), "content": f"{line}\n"})

    def mcp(self, server, tool, arguments):
        return ToolCall(f"mcp_{server}_{tool}", arguments)


AGENTS = [ClaudeCode, Codex, Gemini]
