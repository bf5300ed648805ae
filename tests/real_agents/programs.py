"""How to run each real agent once, with or without a terminal, against the stand-in model."""

import json
import os
import pty
import shutil
import socket
import subprocess
import termios
import threading
from contextlib import suppress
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
            "PATH": f"{PROGRAMS}:{Path(shutil.which('node')).parent}:/usr/bin:/bin",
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

    def start_in_terminal(self):
        require_loopback_only()
        screen, device = pty.openpty()
        self._screen = screen
        termios.tcsetwinsize(device, (40, 120))
        threading.Thread(target=self._be_terminal, args=(screen,), daemon=True).start()
        options = {"cwd": self.workspace, "env": self.environment | {"TERM": "xterm"}, "start_new_session": True}
        with os.fdopen(device, "rb") as terminal:
            return subprocess.Popen(
                self.past_first_screens(), stdin=terminal, stdout=terminal, stderr=terminal, **options
            )

    def press(self, keys):
        os.write(self._screen, keys)

    def past_first_screens(self):
        """Answer what a first start asks, and return the command for a terminal."""
        raise NotImplementedError

    def _be_terminal(self, screen):
        with self.log.open("wb", buffering=0) as log, suppress(OSError):
            while drawn := os.read(screen, 65536):
                log.write(drawn)
                if b"\x1b[6n" in drawn:  # It asks where the cursor is.
                    os.write(screen, b"\x1b[1;1R")
        os.close(screen)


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

    def past_first_screens(self):
        file = self.home / ".claude.json"
        answers = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [DUMMY_KEY]}}
        answers["projects"] = {str(self.workspace): {"hasTrustDialogAccepted": True}}
        file.write_text(json.dumps(json.loads(file.read_text()) | answers))
        return [word for word in self.command if word != "-p"]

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

    def past_first_screens(self):
        with (self.home / ".codex/config.toml").open("a") as settings:
            settings.write(f'\n[projects."{self.workspace}"]\ntrust_level = "trusted"\n')
        words = [word for word in self.command if word not in ("exec", "--skip-git-repo-check")]
        return [*words, "--model", "stand-in"]  # For a model that it knows, it first offers a newer one.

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
