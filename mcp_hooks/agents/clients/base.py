"""What the clients' hooks have in common. Most follow Claude Code's JSON, and a subclass says where one differs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients.named_paths import named_paths
from mcp_hooks.agents.reports import HookAnswer, HookReport, Stage
from mcp_hooks.events.models import InputReason

_LONGEST_NAME = 256
_PROMPT_NOTIFICATIONS: dict[str | None, InputReason] = {
    "permission_prompt": "permission",
    "elicitation_dialog": "question",
}


class UnreadableHook(ValueError):
    """The hook's input does not say what the agent is about to do."""


@dataclass(frozen=True)
class Ending:
    """How a tool's run ended."""

    result: Json | None = None
    error: str | None = None
    cancelled: bool = False
    is_unknown: bool = False
    """Whether the work may have failed, or may still fail, without the hook's being told."""


class CodingAgent:
    """One client's hook JSON."""

    name: ClassVar[str]
    events: ClassVar[Mapping[str, Stage]]
    """The client's names for the events that we follow."""
    tools: ClassVar[Mapping[str, tuple[str, ...]]]
    """The client's own tools, by kind."""
    session_keys: ClassVar[tuple[str, ...]] = ("session_id",)
    hears_after_tools: ClassVar[bool] = False
    """Whether the client is known to give the model a hook's added context. If not, an event could be lost."""
    waking: ClassVar[Literal["hook", "command"] | None] = None
    """How the client is woken when it is idle: by a hook that waits, or by `wake_command`."""
    asking_tools: ClassVar[Mapping[str, InputReason]] = {}
    """The client's tools whose work is to ask the user."""
    shows_prompt_beside_hook: ClassVar[bool] = False
    """Whether the client's prompt is up while its hook runs, so that either can answer."""

    def __init__(self, *guests: "CodingAgent") -> None:
        """`guests` are the other clients that load this client's settings, and so run its hooks with their own JSON."""
        self.guests = guests

    def read(self, payload: Json, event: str | None = None, *, is_local: bool = True) -> HookReport:
        """Read a payload as its real sender means it. Raises `UnreadableHook`."""
        sender = self.sender_of(payload)
        report = sender.read_own(payload, event)
        return sender.completed_from_files(report, payload) if is_local else report

    def write(self, report: HookReport, answer: HookAnswer) -> Json | None:
        """The answer in the form of the report's sender, or None where the hook should print nothing."""
        sender = next((guest for guest in self.guests if guest.name == report.client), self)
        if answer.action == "again" or (report.stage == "turn_end" and answer.action == "tell"):
            return sender.going_on(answer)
        if report.stage == "question" and answer.action in ("allow", "deny"):
            decision = {"behavior": answer.action} | ({"message": answer.reason} if answer.reason else {})
            return {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}}
        if report.stage == "after" and answer.action == "tell":
            return {"hookSpecificOutput": {"hookEventName": report.event, "additionalContext": answer.reason}}
        if report.stage != "before":
            return None
        if answer.action == "none":
            return sender.no_objection()
        if answer.action == "ask" and report.can_ask:
            return sender.objection("ask", answer.reason or "mcp-hooks asks you to approve this call.")
        return sender.denial(answer.reason)

    def going_on(self, answer: HookAnswer) -> Json:
        """Makes a turn go on. The client gives the reason to the model as a message of the user's."""
        return {"decision": "block", "reason": answer.reason}

    def wake_command(self, session_id: str, message: str) -> list[str]:
        raise NotImplementedError

    def denial(self, reason: str) -> Json:
        # Codex ignores a denial that has no reason.
        return self.objection("deny", reason.strip() or "mcp-hooks denied this call.")

    def objection(self, decision: str, reason: str) -> Json:
        decided = {"permissionDecision": decision, "permissionDecisionReason": reason}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decided}}

    def no_objection(self) -> Json | None:
        """Silence, because `allow` would skip the client's own prompt."""
        return None

    def sender_of(self, payload: Json) -> "CodingAgent":
        return next((guest for guest in self.guests if guest.has_sent(payload)), self)

    def has_sent(self, payload: Json) -> bool:
        """Whether a payload that reached another client's hook has this client's marks."""
        return False

    def stage_of(self, payload: Json, event: str | None) -> Stage:
        # The clients that share settings spell the same event with and without a capital.
        stages = {name.lower(): stage for name, stage in self.events.items()}
        names = [name.lower() for name in (text_at(payload, "hook_event_name"), event) if name]
        if not names:
            return self.unnamed_stage(payload)
        return next((stages[name] for name in names if name in stages), "other")

    def unnamed_stage(self, payload: Json) -> Stage:
        """The stage of a hook that names no event. A tool may be waiting for it, so it must be checked."""
        return "before"

    def cwd_of(self, payload: Json) -> str | None:
        return text_at(payload, "cwd")

    def call_of(self, payload: Json) -> tuple[str | None, Any]:
        """The tool's name, and its arguments as they were sent."""
        return text_at(payload, "tool_name"), payload.get("tool_input")

    def kind_of(self, tool: str, arguments: Json) -> str:
        return next((kind for kind, names in self.tools.items() if tool in names), "other")

    def mcp_names_of(self, tool: str, payload: Json) -> tuple[str, ...]:
        return names_after_server(tool, "mcp__", "__")

    def can_ask(self, payload: Json) -> bool:
        return False

    def ending_of(self, payload: Json) -> Ending:
        result = as_object(payload.get("tool_response"), "output")
        return Ending(result, failure_in(result))

    def server_of(self, payload: Json) -> str | None:
        return None

    def with_turn_end(self, report: HookReport, payload: Json) -> HookReport:
        return replace(report, words=text_at(payload, "last_assistant_message"))

    def with_notification(self, report: HookReport, payload: Json) -> HookReport:
        """A notification names no tool. Only some kinds of it mean that a prompt is up."""
        kind = text_at(payload, "notification_type")
        if kind in _PROMPT_NOTIFICATIONS:
            return replace(report, asks=_PROMPT_NOTIFICATIONS[kind], words=text_at(payload, "message"))
        return replace(report, stage="idle" if kind == "idle_prompt" else "other")

    def status_file(self, report: HookReport, pid: int) -> str | None:
        """The file in which the client's process notes what it is doing, for `status_in`."""
        return None

    def status_in(self, file: str, session_id: str) -> tuple[Literal["working", "idle"], float] | None:
        """The client's state and the time since which it holds. None if it waits, or if the file does not tell."""
        return None

    def completed_from_files(self, report: HookReport, payload: Json) -> HookReport:
        """Add what the hook's input leaves out, and the files of the client's machine can tell."""
        return report

    def read_own(self, payload: Json, event: str | None) -> HookReport:
        report = HookReport(
            client=self.name,
            stage=self.stage_of(payload, event),
            event=text_at(payload, "hook_event_name") or event,
            session_id=text_at(payload, *self.session_keys),
            cwd=self.cwd_of(payload),
            transcript=text_at(payload, "transcript_path"),
        )
        if report.stage == "turn_end":
            return self.with_turn_end(report, payload)
        if report.stage == "question" and "notification_type" in payload:
            return self.with_notification(report, payload)
        if report.stage in ("before", "after", "question"):
            report = self._with_call(report, payload)
        if report.stage != "after" and report.tool in self.asking_tools:
            report = replace(report, asks=self.asking_tools[report.tool], words=_question_in(report.arguments))
        elif report.stage == "question":
            report = replace(report, asks="permission")
        if report.stage == "after":
            ending = self.ending_of(payload)
            report = replace(report, result=ending.result, error=ending.error, cancelled=ending.cancelled)
            report = replace(report, outcome_unknown=ending.is_unknown and ending.error is None)
        return report

    def _with_call(self, report: HookReport, payload: Json) -> HookReport:
        tool, sent_arguments = self.call_of(payload)
        if tool is None:
            raise UnreadableHook("The hook's input names no tool.")
        arguments = as_object(sent_arguments, "input") or {}
        if report.stage == "before" and _is_broken_json(sent_arguments, arguments):
            raise UnreadableHook("The tool's arguments are not valid JSON.")
        mcp_names = self.mcp_names_of(tool, payload)
        kind = "mcp" if mcp_names else self.kind_of(tool, arguments)
        if kind == "shell":
            arguments = _with_command(arguments)
        return replace(
            report,
            tool=tool,
            arguments=arguments,
            tool_use_id=text_at(payload, "tool_use_id"),
            kind=kind,
            paths=named_paths(tool, kind, arguments),
            mcp_names=mcp_names,
            server=self.server_of(payload) if mcp_names else None,
            subagent=_subagent_in(payload),
            can_ask=report.stage == "before" and self.can_ask(payload),
        )


def text_at(fields: Any, *keys: str) -> str | None:
    """The first of these fields that holds text."""
    values = [fields.get(key) for key in keys] if isinstance(fields, dict) else []
    return next((value for value in values if isinstance(value, str) and value), None)


def as_object(value: Any, key: str) -> Json | None:
    """An object, which may have been sent as JSON text. Any other value is put under `key`."""
    if value is None or isinstance(value, dict):
        return value
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return dict(json.loads(value))
    return {key: value}


def failure_in(result: Json | None) -> str | None:
    """The failure that a result reports, as an MCP result or as a command's exit code."""
    if result is None:
        return None
    if result.get("isError") is True:
        content = result.get("content")
        texts = [text_at(block, "text") for block in content] if isinstance(content, list) else []
        return "\n".join(filter(None, texts)) or "The tool failed."
    code = result.get("exit_code", result.get("exitCode"))
    return f"The command exited with code {code}." if isinstance(code, int) and code else None


def error_text(error: Any) -> str:
    """The text of a failure, which clients send as a string or as an object."""
    return (error if isinstance(error, str) else text_at(error, "message")) or "The tool failed."


def names_after_server(tool: str, prefix: str, separator: str) -> tuple[str, ...]:
    """Each TOOL that fits `<prefix>SERVER<separator>TOOL`, where either part may hold the separator too."""
    if not tool.startswith(prefix):
        return ()
    joined = tool.removeprefix(prefix)
    splits = [index for index in range(1, min(len(joined), _LONGEST_NAME)) if joined.startswith(separator, index)]
    names = [joined[index + len(separator) :][:_LONGEST_NAME] for index in splits]
    return tuple(filter(None, names))


def _question_in(arguments: Json) -> str | None:
    questions = arguments.get("questions")
    texts = [text_at(each, "question", "plan") for each in (questions if isinstance(questions, list) else [arguments])]
    return "\n".join(filter(None, texts)) or None


def _subagent_in(payload: Json) -> str | None:
    """Only a subagent's hooks have `agent_id`. A session that was started as a named agent has `agent_type` too."""
    agent_id, agent_type = text_at(payload, "agent_id"), text_at(payload, "agent_type")
    if agent_id is None:
        return None
    return (f"{agent_type}:{agent_id}" if agent_type else agent_id)[:_LONGEST_NAME]


def _is_broken_json(sent: Any, arguments: Json) -> bool:
    """Rules cannot see into such text, though a lenient client may still read arguments from it."""
    return isinstance(sent, str) and sent.lstrip().startswith("{") and arguments == {"input": sent}


def _with_command(arguments: Json) -> Json:
    """Give the shell line as `command` where a tool calls it something else, so that one rule covers every shell."""
    if "command" in arguments:
        return arguments
    task = arguments.get("task")
    if isinstance(task, dict) and (program := text_at(task, "command")):
        words = task.get("args")
        return {**arguments, "command": " ".join([program, *map(str, words if isinstance(words, list) else [])])}
    line = text_at(arguments, "cmd", "input", "chars")
    return {**arguments, "command": line} if line else arguments
