"""`POST /sources/NAME`: takes another service's webhooks into the log. Nothing is parsed before it is verified."""

import asyncio
import hmac
import json
import re
from typing import Any
from urllib.parse import parse_qs

import anyio
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks._util.event_size import CUT
from mcp_hooks._util.json import Json, to_json
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import Source
from mcp_hooks.operations.publishing import Publishing
from mcp_hooks.signatures import VerificationError, is_same_secret, verify

MAX_BODY_BYTES = 25 * 1024 * 1024
_READ_SECONDS = 20
_KEPT_CHARACTERS = 100_000
_PROOF_HEADERS = {"github": "X-Hub-Signature-256", "standard": "webhook-signature", "bearer": "Authorization"}
_TOO_LARGE = "The body is larger than the limit of 25 MiB."


class _Refused(Exception):
    """A request of which nothing is stored."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def sources_route(config: LiveConfig, publishing: Publishing) -> Route:
    async def receive(request: Request) -> JSONResponse:
        name = request.path_params["name"]
        try:
            if (source := config.current.settings.sources.get(name)) is None:
                raise _Refused(404, "There is no such source in the config.")
            _check_headers(source, request.headers)
            event_type, delivery_id, data = await asyncio.to_thread(
                _read, source, request.headers, await _body(request)
            )
            event = await publishing.receive(name, event_type, delivery_id, data)
        except _Refused as refused:
            return JSONResponse({"error": str(refused)}, refused.status)
        except StoreError:
            return JSONResponse({"error": "The event cannot be stored now. Try again."}, 503)
        except HooksError as error:
            return JSONResponse({"error": str(error)}, 400)
        return JSONResponse({"id": event.id, "event": event.type})

    return Route("/sources/{name}", receive, methods=["POST"])


def _check_headers(source: Source, headers: Headers) -> None:
    """What can be refused without reading the body."""
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise _Refused(413, _TOO_LARGE)
    needed = _PROOF_HEADERS[source.format]
    if needed not in headers:
        raise _Refused(401, f"The {needed} header is missing.")
    scheme, _, token = headers[needed].partition(" ")
    if source.format == "bearer" and not (
        scheme.lower() == "bearer" and is_same_secret(source.secret.strip(), token.strip())
    ):
        raise _Refused(401, "The bearer token is wrong.")


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(_READ_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise _Refused(413, _TOO_LARGE)
    except (TimeoutError, ClientDisconnect):
        raise _Refused(408, "The request's body did not arrive in time.") from None
    return bytes(body)


def _read(source: Source, headers: Headers, body: bytes) -> tuple[str, str | None, Json]:
    """The sender's type, its id for the delivery, and the data."""
    try:
        if source.format == "github":
            expected = hmac.new(source.secret.encode(), body, "sha256").hexdigest()
            if not is_same_secret(f"sha256={expected}", headers["x-hub-signature-256"]):
                raise _Refused(401, "The signature does not match: the secret differs, or the body was changed.")
            # GitHub's default is a form, whose field `payload` holds the JSON.
            data = json.loads(parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body)
        elif source.format == "standard":
            data = verify(
                body,
                {name: value for name, value in headers.items() if name.startswith("webhook-")},
                source.secret.strip(),
            )
        else:
            data = json.loads(body)
        if not isinstance(data, dict):
            raise _Refused(400, "The body must be a JSON object.")
        sent_type = headers.get("x-github-event") if source.format == "github" else data.get("type")
        if not (isinstance(sent_type, str) and sent_type):
            raise _Refused(
                400, "The X-GitHub-Event header is missing." if source.format == "github" else "The body has no type."
            )
        delivery_id = headers.get("x-github-delivery") or headers.get("webhook-id") or headers.get("idempotency-key")
        return re.sub(r"[^a-z0-9_.-]", "_", sent_type.lower())[:64], delivery_id, _small_enough(data)
    except VerificationError as error:
        raise _Refused(401, str(error)) from None
    except (ValueError, KeyError, RecursionError):
        raise _Refused(400, "The body is not JSON, or is nested too deeply.") from None


def _small_enough(data: Json) -> Json:
    """Long lists and texts are cut first, because people filter on the short fields, wherever those stand."""
    for characters, items in ((5000, 50), (1000, 10), (200, 1)):
        if len(to_json(data)) <= _KEPT_CHARACTERS:
            break
        data = {"payload_cut": True} | _cut(data, characters, items)
    return data


def _cut(value: Any, characters: int, items: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, characters, items) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, characters, items) for item in value[:items]]
    if isinstance(value, str) and len(value) > characters:
        # The last word goes whole, because redaction might not know a part of a secret.
        return value[:characters].rpartition(" ")[0] + CUT
    return value
