"""Strict stand-ins for stores of logs, written from their documents. Each is an `answer` for a `Receiver`.

A request that breaks a service's rules fails an assertion, so that it gets no answer and its events are not stored.
"""

import base64
import json
import re
from datetime import datetime
from urllib.parse import parse_qs, urlsplit

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

POISON = "poison"
"""Each stand-in refuses an event that holds this word, and quotes the word in its reply."""
_ID_DIGITS = {"traceId": 32, "spanId": 16, "parentSpanId": 16}


def _as_protobuf_json(fields):
    """Checks where OTLP's JSON is stricter than protobuf's, and turns its hex ids into protobuf's base64."""
    for key, value in fields.items():
        assert "_" not in key
        if key in _ID_DIGITS:
            assert re.fullmatch(f"[0-9a-f]{{{_ID_DIGITS[key]}}}", value) and int(value, 16)
            fields[key] = base64.b64encode(bytes.fromhex(value)).decode()
        assert key not in ("kind", "code", "severityNumber") or type(value) is int
        assert not key.endswith("UnixNano") or type(value) is str
    return fields


class Collector:
    """Parses with OpenTelemetry's own schema, which refuses unknown fields. One bad record fails a whole request."""

    path = "/otlp/"

    def __init__(self):
        self.logs, self.spans = [], []

    @property
    def stored(self):
        return [json.loads(record.body.string_value) for record in self.logs]

    def __call__(self, post):
        assert post.headers["content-type"] == "application/json"
        if POISON.encode() in post.raw:
            return 400, {"code": 3, "message": POISON}
        body = json.loads(post.raw, object_hook=_as_protobuf_json)
        if post.path == "/otlp/v1/logs":
            [resource] = json_format.ParseDict(body, ExportLogsServiceRequest()).resource_logs
            self.logs += resource.scope_logs[0].log_records
        else:
            assert post.path == "/otlp/v1/traces"
            [resource] = json_format.ParseDict(body, ExportTraceServiceRequest()).resource_spans
            self.spans += resource.scope_spans[0].spans
        return 200, {"partialSuccess": {}}


class EventCollector:
    """Splunk's HEC. It indexes events up to the first invalid one."""

    path = "/services/collector/event"

    def __init__(self):
        self.stored = []

    def __call__(self, post):
        assert post.path == self.path
        for number, line in enumerate(post.raw.split(b"\n")):
            item = json.loads(line)
            assert set(item) <= {"time", "host", "source", "sourcetype", "index", "fields", "event"}
            assert 1e9 < item["time"] < 1e10
            if POISON.encode() in line:
                return 400, {"text": POISON, "code": 6, "invalid-event-number": number}
            self.stored.append(item["event"]["data"])
        return 200, {"text": "Success", "code": 0}


class DataStream:
    """Elasticsearch's `_bulk`. A field keeps the type that it first had, and errors are long unless filtered out."""

    path = "/logs-mcp-default/_bulk?pipeline=mine"

    def __init__(self):
        self.documents, self._types = {}, {}
        self.has_failure_store = False

    @property
    def stored(self):
        fields = [document["data"] for document in self.documents.values()]
        return [json.loads(data["json"]) if "json" in data else data for data in fields]

    def __call__(self, post):
        url = urlsplit(post.path)
        query = parse_qs(url.query)
        assert url.path == "/logs-mcp-default/_bulk" and query["pipeline"] == ["mine"]
        assert post.headers["content-type"] == "application/x-ndjson" and post.raw.endswith(b"\n")
        lines = [json.loads(line) for line in post.raw[:-1].split(b"\n")]
        pairs = zip(lines[::2], lines[1::2], strict=True)
        statuses = [self._create(action["create"]["_id"], document) for action, document in pairs]
        asked = query.get("filter_path", [""])[0].split(",")
        details = {} if "items.*.status" in asked else {"error": {"reason": POISON * 1000}}
        if self.has_failure_store:
            flag = {"failure_store": "used"} if "items.*.failure_store" in asked else {}
            return 200, {"items": [{"create": {"status": 201} | (flag if each == 400 else {})} for each in statuses]}
        return 200, {"items": [{"create": {"status": each} | (details if each > 201 else {})} for each in statuses]}

    def _create(self, document_id, document):
        assert datetime.fromisoformat(document["@timestamp"]).tzinfo and isinstance(document["event"], dict)
        if document_id in self.documents:
            return 409
        if POISON in json.dumps(document) or not self._fits_mapping("", document):
            return 400
        self.documents[document_id] = document
        return 201

    def _fits_mapping(self, path, value):
        if self._types.setdefault(path, type(value)) is not type(value):
            return False
        fields = value.items() if isinstance(value, dict) else ()
        return all(self._fits_mapping(f"{path}.{name}", field) for name, field in fields)


STORES = {"otlp": Collector, "splunk": EventCollector, "elasticsearch": DataStream}
