"""A real PgBouncer in front of the tests' PostgreSQL, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support import eventually
from tests.support.project import missing


@asynccontextmanager
async def pgbouncer(server_port, mode):
    """Yields its port."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or missing(
        "PgBouncer is not installed."
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        settings = (
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = {mode}"
        )
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server_port} user=tests\n[pgbouncer]\n{settings}\n"
        )
        user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        with subprocess.Popen([program, "--quiet", folder / "ini"], user=user, cwd=folder) as process:
            try:
                await eventually(lambda: _is_listening(port))
                yield port
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
