"""`mcp-hooks hook CLIENT`, which runs before each tool of an agent, and so imports little more than Python has loaded.

Clients run the tool when a hook crashes or is late. So every failure ends in an answer, and in time.
"""

import _thread
import os
import select
import sys
import time

from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.daemon import client as daemon
from mcp_hooks.daemon.messages import HookFailed, Request

_CLIENT_TIMEOUTS = {"claude-code": 600, "codex": 600, "gemini": 60, "cursor": 60}
_OTHER_TIMEOUT = 30
_LONGEST_TIMEOUT = 7 * 86400
_OPEN_INPUT_SECONDS = 0.02
_FOR_THIS_HOOK = b'{"mcp-hooks": '
_ASK_AGAIN = _FOR_THIS_HOOK + b'"again"'
_MOST_FAILURES = 3
_OPTIONS = ("--config", "--event", "--timeout")


def run(arguments: list[str]) -> None:
    """Print the answer, and end the process."""
    answers = os.fdopen(os.dup(1), "wb")
    sys.stdout = sys.stderr  # Where plugins run in this process, their prints must not spoil the answer.
    hook = _Hook(arguments)
    try:
        answer, exit_code = hook.answer_in_time(), 0
    except HookFailed as failure:
        from mcp_hooks.cli.hook_failure import answer_to_failure

        answer, exit_code = answer_to_failure(hook.request, str(failure))
    if answer.startswith(_FOR_THIS_HOOK):  # Claude Code starts a turn with the stderr of a hook that exits with 2.
        import json

        print(json.loads(answer)["text"], file=sys.stderr)
        answer, exit_code = b"", 2
    try:
        answers.write(answer)
        answers.flush()
        sys.stderr.flush()
    finally:
        os._exit(exit_code)  # A thread that hangs must not keep the client waiting.


class _Hook:
    """One run of the command. A thread does the work, so that the deadline holds wherever the work gets stuck."""

    def __init__(self, arguments: list[str]) -> None:
        self._options, names, self._mistakes = _parse(arguments)
        self.request = Request(names[0] if names else "", self._options.get("--event"))
        timeout = self._timeout()
        # The rest of the client's time is for Python's start, and for writing a denial.
        self._seconds = timeout - min(5, timeout / 3)
        self.request.deadline = time.time() + self._seconds
        self._outcome: bytes | HookFailed = HookFailed(f"There was no answer within {self._seconds:.3g} s.")
        self._working = _thread.allocate_lock()

    def answer_in_time(self) -> bytes:
        self._working.acquire()
        try:
            _thread.start_new_thread(self._work, ())
            self._working.acquire(timeout=self._seconds)
        except (RuntimeError, KeyboardInterrupt) as error:
            raise HookFailed(f"The hook could not go on: {error!r}") from None
        if isinstance(self._outcome, HookFailed):
            raise self._outcome
        return self._outcome

    def _work(self) -> None:
        try:
            self.request.payload = _read_stdin()
            if self._mistakes:
                raise HookFailed(f"The hook's command line is wrong: {'; '.join(self._mistakes)}.")
            self.request.read_environment()
            self.request.can_wait = self.request.client == "claude-code" and _goes_on_beside(self.request.event)
            self._outcome = self._ask()
        except HookFailed as failure:
            self._outcome = failure
        except BaseException as error:
            self._outcome = HookFailed(f"{type(error).__name__}: {error}")
        finally:
            self._working.release()

    def _ask(self) -> bytes:
        """A hook that waits for an event or an answer outlasts the background process, and then starts another."""
        if self.request.can_wait:
            _thread.start_new_thread(_exit_with_parent, (os.getppid(),))
        failures = 0
        while True:
            try:
                answer, failures = daemon.ask(self._config_file(), self.request), 0
                if not answer.startswith(_ASK_AGAIN):
                    return answer
            except HookFailed:
                failures += 1
                if not self.request.can_wait or failures > _MOST_FAILURES:
                    raise
            time.sleep(0.2 + failures)

    def _config_file(self) -> str:
        """The working folder is never searched, because the agent can write there."""
        given = self._options.get("--config") or os.environ.get("MCP_HOOKS_CONFIG") or user_config_file()
        return os.path.abspath(os.path.expanduser(given))

    def _timeout(self) -> float:
        default = _CLIENT_TIMEOUTS.get(self.request.client, _OTHER_TIMEOUT)
        try:
            seconds = float(self._options.get("--timeout", default))
        except ValueError:
            seconds = 0
        if seconds > 0:
            return min(seconds, _LONGEST_TIMEOUT)
        self._mistakes.append("--timeout must be a number of seconds above 0")
        return default


def _goes_on_beside(event: str | None) -> bool:
    """Without a terminal, Claude Code shows no prompt, and waits even for a hook that is to run in the background."""
    attended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED")
    return (event == "Stop" and attended == "1") or (event == "PermissionRequest" and attended != "0")


def _parse(arguments: list[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """Returns the options, the other words and the mistakes. It reads past a mistake, to learn whom to answer."""
    options, names, mistakes = {}, [], []
    words = iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if option in _OPTIONS:
            options[option] = value if equals else next(words, "")
            if not options[option]:
                mistakes.append(f"{option} needs a value")
        elif word.startswith("-"):
            mistakes.append(f"there is no option {option}")
        else:
            names.append(word)
    if len(names) != 1:
        mistakes.append("it must name one client")
    return options, names, mistakes


def _read_stdin() -> bytes:
    """Up to its end, or until it holds a whole JSON object: some clients leave it open while they wait."""
    chunks = []
    while chunk := os.read(0, 1 << 20):
        chunks.append(chunk)
        if chunk.rstrip().endswith(b"}") and not _more_is_coming() and _is_json(b"".join(chunks)):
            break
    return b"".join(chunks)


def _more_is_coming() -> bool:
    """Most clients close the input at once, and then the hook need not load a JSON parser."""
    return os.name == "posix" and bool(select.select([0], [], [], _OPEN_INPUT_SECONDS)[0])


def _is_json(text: bytes) -> bool:
    import json

    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _exit_with_parent(parent: int) -> None:
    """The hook of an agent that was killed would take an event that nobody reads."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(0)
