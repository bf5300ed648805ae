"""A model server that asks for a fixed list of tool calls, one each turn, in three vendors' streaming APIs."""

import json
from dataclasses import dataclass

from tests.support.receiver import Receiver

LAST_WORDS = "The stand-in model has finished."


@dataclass
class ToolCall:
    """A call that the model asks for. Only OpenAI's API has namespaces, and tools that take free text."""

    name: str
    arguments: dict | str
    namespace: str | None = None


class StandInModel:
    """Keeps no state: the tool results in a request say how far the conversation is."""

    def __init__(self):
        self.calls = []
        self.results = []
        """What the agent last told the model about each call, as JSON text."""
        self.requests = []
        """Each request that offers tools, as JSON text."""
        self._server = Receiver(self._answer)
        self.url = f"http://127.0.0.1:{self._server.port}"

    def stop(self):
        self._server.stop()

    def _answer(self, post):
        path = post.path.partition("?")[0]
        if path.endswith("/messages"):
            return event_stream(self._anthropic(post.body))
        if path.endswith("/responses"):
            return event_stream(self._openai(post.body))
        if path.endswith(":streamGenerateContent"):
            return event_stream(self._google(post.body))
        return 404

    def _next_call(self, request, results):
        # Agents also make side requests, such as for a session's title, and those offer no tools.
        if not request.get("tools"):
            return None
        self.requests.append(json.dumps(request))
        self.results = [json.dumps(result) for result in results]
        return self.calls[len(results)] if len(results) < len(self.calls) else None

    def _anthropic(self, request):
        contents = [message["content"] for message in request["messages"] if isinstance(message["content"], list)]
        results = [block for content in contents for block in content if block["type"] == "tool_result"]
        if call := self._next_call(request, results):
            block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": call.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": LAST_WORDS}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": [], "usage": usage}
        return [
            {"type": "message_start", "message": message | {"model": request["model"]}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]

    def _openai(self, request):
        results = [item for item in request["input"] if item.get("type", "").endswith("_call_output")]
        if call := self._next_call(request, results):
            item = {"call_id": f"call_{len(results)}", "name": call.name, "namespace": call.namespace}
            if isinstance(call.arguments, str):
                item |= {"type": "custom_tool_call", "input": call.arguments}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call.arguments)}
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]}
        response = {"id": f"resp_{len(results)}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]

    def _google(self, request):
        results = [part for content in request["contents"] for part in content["parts"] if "functionResponse" in part]
        if call := self._next_call(request, results):
            part = {"functionCall": {"name": call.name, "args": call.arguments}}
        else:
            part = {"text": LAST_WORDS}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def event_stream(events):
    """A receiver's answer that sends these events as server-sent events."""
    body = ""
    for event in events:
        if "type" in event:
            body += f"event: {event['type']}\n"
        body += f"data: {json.dumps(event)}\n\n"
    head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}\r\nConnection: close"
    return lambda connection: connection.write(f"{head}\r\n\r\n{body}".encode())
