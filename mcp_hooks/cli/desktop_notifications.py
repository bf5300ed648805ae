"""Shows a notification with the system's own program. Its text is only ever an argument or a variable, never code."""

import html
import os
import shutil
import subprocess
import sys

from mcp_hooks._util.errors import HooksError
from mcp_hooks.destinations.notifications import Notification

_APPLE_SCRIPT = "display notification (item 2 of given) with title (item 1 of given)"
_POWERSHELL = (
    "Add-Type -AssemblyName System.Windows.Forms; $icon = New-Object Windows.Forms.NotifyIcon; "
    "$icon.Icon = [Drawing.SystemIcons]::Information; $icon.Visible = $true; "
    "$icon.ShowBalloonTip(10000, $env:NOTICE_TITLE, $env:NOTICE_TEXT, 'None'); Start-Sleep 6; $icon.Dispose()"
)
_PROGRAM = {"darwin": "osascript", "win32": "powershell"}.get(sys.platform, "notify-send")


def require_program() -> None:
    if not shutil.which(_PROGRAM):
        raise HooksError(f"Desktop notifications need {_PROGRAM}. On Debian and Ubuntu it is in libnotify-bin.")


def show(notification: Notification) -> None:
    require_program()
    title, text = notification.title, notification.text
    arguments = {
        "osascript": ["-e", "on run given", "-e", _APPLE_SCRIPT, "-e", "end run", f" {title}", text],
        "powershell": ["-NoProfile", "-Command", _POWERSHELL],
        # It reads markup and backslash escapes in the text.
        "notify-send": ["--app-name=mcp-hooks", "--", title, html.escape(text, quote=False).replace("\\", "\\\\")],
    }
    variables = {**os.environ, "NOTICE_TITLE": title, "NOTICE_TEXT": text}
    if code := subprocess.run([_PROGRAM, *arguments[_PROGRAM]], env=variables, check=False).returncode:
        raise HooksError(f"{_PROGRAM} ended with {code}.")
