"""Which background process serves a config, where its files are, and who may talk to it."""

import _socket
import os
import stat
import sys
from _blake2 import blake2b

from mcp_hooks import version
from mcp_hooks.daemon.messages import HookFailed

_OUR_VARIABLES = ("MCP_HOOKS_", "EVOKORE_", "INPUT_", "SSL_CERT_")
_SENT_WITH_EACH_REQUEST = ("MCP_HOOKS_AGENT_ID", "MCP_HOOKS_ROLE", "EVOKORE_ROLE", "MCP_HOOKS_INSTALLED")
_PATH_VARIABLES = ("MCP_HOOKS_DB", "SSL_CERT_FILE", "SSL_CERT_DIR")
# A socket's whole path may have only 103 bytes on macOS.
_LONGEST_FOLDER = 75


class Address:
    """The files of the one process for a config and for the variables that give the config its meaning."""

    def __init__(self, config_file: str) -> None:
        self.config_file = config_file
        self._variables = _variables_that_matter(config_file)
        # After an upgrade the hooks start a new process. It goes by the file, so that a running relay finds that too.
        build = version.__file__, os.stat(version.__file__).st_mtime
        identity = ascii((build, config_file, sorted(self._variables.items())))
        name = os.path.join(private_folder(), blake2b(identity.encode(), digest_size=10).hexdigest())
        self.socket, self.lock, self.log = f"{name}.sock", f"{name}.lock", f"{name}.log"

    def environment(self) -> dict[str, str]:
        """For the background process, which must not take on the identity of the hook that starts it."""
        inherited = {name: value for name, value in os.environ.items() if name not in _SENT_WITH_EACH_REQUEST}
        return inherited | self._variables


def private_folder() -> str:
    folder = os.path.join(os.environ.get("XDG_RUNTIME_DIR", ""), "mcp-hooks")
    is_usable = os.path.isabs(folder) and os.access(os.path.dirname(folder), os.W_OK)
    if not is_usable or len(os.fsencode(folder)) > _LONGEST_FOLDER:
        folder = f"/tmp/mcp-hooks-{os.geteuid()}"
    os.makedirs(folder, 0o700, exist_ok=True)
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise HookFailed(f"{folder} must be a folder of your own with mode 0700. Remove it, or set XDG_RUNTIME_DIR.")
    return folder


def is_same_user(connection: _socket.socket) -> bool:
    """Asks the kernel who is at the other end. On other systems than these two, only the folder keeps users apart."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    elif sys.platform == "darwin":
        credentials = connection.getsockopt(0, _socket.LOCAL_PEERCRED, 76)
    else:
        return True
    # The user's id is the second 32-bit field of both `ucred` and `xucred`.
    return int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()


def _variables_that_matter(config_file: str) -> dict[str, str]:
    text = _config_text(config_file).replace("${env:", "${")
    variables = {}
    for name, value in os.environ.items():
        is_ours = name.startswith(_OUR_VARIABLES) and name not in (*_SENT_WITH_EACH_REQUEST, "MCP_HOOKS_CONFIG")
        if is_ours or name == "HOME" or f"${{{name}}}" in text or f"${{{name}:" in text:
            is_path = name in _PATH_VARIABLES and value and "://" not in value and value != ":memory:"
            variables[name] = os.path.abspath(os.path.expanduser(value)) if is_path else value
    return variables


def _config_text(config_file: str) -> str:
    """The config and the `.env` beside it, only to see which variables they name."""
    dotenv = os.path.join(os.path.dirname(config_file), ".env")
    content = b""
    for path in [config_file, dotenv] if os.path.isfile(dotenv) else [config_file]:
        try:
            with open(path, "rb") as file:
                content += file.read()
        except OSError as error:
            raise HookFailed(f"{path} cannot be read: {error.strerror}.") from None
    return content.decode(errors="replace")
