"""The hook's side: sends one request to the background process, and starts that process if there is none."""

import _socket
import errno
import time

from mcp_hooks.daemon.address import Address, is_same_user
from mcp_hooks.daemon.messages import HOSTED, LENGTH_BYTES, TAKEN, HookFailed, Request, decode_reply

_TAKE_SECONDS = 90
"""How long a process that shows signs of life may need to take a request, as when it upgrades a large database."""

_LOOK_SECONDS = 2
"""How long the hook waits in silence before it looks whether the process is stuck."""

_TRIES = 4


def ask(config_file: str, request: Request) -> bytes:
    """Returns what the hook should print, or raises `HookFailed`."""
    if hasattr(_socket, "AF_UNIX"):
        try:
            reply, connection = _exchange(Address(config_file), request)
            connection.close()
            return reply
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise HookFailed(f"The background process cannot be reached: {error}.") from None
    from mcp_hooks.daemon.answers import answer_in_this_process

    return answer_in_this_process(config_file, request)


def open_session(config_file: str, request: Request) -> _socket.socket | None:
    """A connection that carries MCP, or None if the background process cannot host this config's sessions."""
    try:
        reply, connection = _exchange(Address(config_file), request)
    except (HookFailed, OSError):
        return None
    if reply != HOSTED:
        connection.close()
        return None
    connection.settimeout(None)
    return connection


def _exchange(address: Address, request: Request) -> tuple[bytes, _socket.socket]:
    """The reply, and its connection, which is still open."""
    try:
        for _ in range(_TRIES):
            connection = _connect(address)
            try:
                if _hand_over(connection, request, address):
                    length = int.from_bytes(_receive(connection, LENGTH_BYTES, address))
                    return decode_reply(_receive(connection, length, address)), connection
            except BaseException:
                connection.close()
                raise
            connection.close()
        cause = "did not start"
    except TimeoutError:
        cause = f"did not respond within {_TAKE_SECONDS} s"
    except (EOFError, ConnectionError):
        cause = "ended before it answered"
    raise HookFailed(f"The background process {cause}. Its log is {address.log}.")


def _connect(address: Address) -> _socket.socket:
    started_at = time.monotonic()
    while (waited := time.monotonic() - started_at) < _TAKE_SECONDS:
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        connection.settimeout(_LOOK_SECONDS)
        try:
            connection.connect(address.socket)
        except (FileNotFoundError, ConnectionRefusedError, BlockingIOError):
            from mcp_hooks.daemon.launch import start_unless_running

            connection.close()
            if first_connection := start_unless_running(address):
                first_connection.settimeout(_LOOK_SECONDS)
                return first_connection
            if waited > _LOOK_SECONDS:
                _end_if_stuck(address)
            time.sleep(0.01)
            continue
        if not is_same_user(connection):
            raise HookFailed(f"{address.socket} is served by another user.")
        return connection
    raise TimeoutError


def _hand_over(connection: _socket.socket, request: Request, address: Address) -> bool:
    """False if the process did not take the request, because it was just leaving or was stuck."""
    unsent, give_up_at = memoryview(request.encode()), time.monotonic() + _TAKE_SECONDS
    was_replaced = False
    while time.monotonic() < give_up_at:
        try:
            while unsent:
                unsent = unsent[connection.send(unsent) :]
            return connection.recv(1) == TAKEN
        except ConnectionError:
            return False
        except TimeoutError:
            if was_replaced:
                return False
            # A process that is woken to end may still take the request, so the hook listens once more.
            was_replaced = _end_if_stuck(address)
    raise TimeoutError


def _receive(connection: _socket.socket, length: int, address: Address) -> bytes:
    received = b""
    while len(received) < length:
        try:
            chunk = connection.recv(length - len(received))
        except TimeoutError:
            _end_if_stuck(address)
            continue
        if not chunk:
            raise EOFError
        received += chunk
    return received


def _end_if_stuck(address: Address) -> bool:
    from mcp_hooks.daemon.launch import end_if_stuck

    return end_if_stuck(address)
