"""Tells an OAuth client where to log in: the protected resource metadata of RFC 9728, and the challenge."""

from urllib.parse import quote, urlsplit

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from mcp_hooks.auth.rejections import BadToken, Rejected
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import Http

_WELL_KNOWN = "/.well-known/oauth-protected-resource"


def metadata_route(config: LiveConfig) -> Route:
    async def metadata(request: Request) -> Response:
        http = config.current.settings.http
        resource_path = quote(request.path_params["resource_path"]).rstrip("/")
        if http.oidc is None or resource_path not in ("", "/mcp", http.base_path, f"{http.base_path}/mcp"):
            return PlainTextResponse("Not Found", 404)
        document = {
            "resource": _resource(f"{_base_url(request, http)}/mcp", http.oidc.audience),
            "resource_name": "mcp-hooks",
            "authorization_servers": [http.oidc.issuer],
            "bearer_methods_supported": ["header"],
        }
        return JSONResponse(document | ({"scopes_supported": http.oidc.scopes} if http.oidc.scopes else {}))

    return Route(_WELL_KNOWN + "{resource_path:path}", metadata)


def challenge(request: HTTPConnection, http: Http, rejected: Rejected) -> str:
    """The `WWW-Authenticate` header of a 401."""
    parameters = {"realm": "mcp-hooks"}
    if http.oidc:
        if isinstance(rejected, BadToken):
            parameters |= {"error": "invalid_token", "error_description": str(rejected)}
        # This URL is below the path of `public_url`, which may be all that a reverse proxy sends to us.
        parameters["resource_metadata"] = f"{_base_url(request, http)}{_WELL_KNOWN}/mcp"
        if http.oidc.scopes:
            parameters["scope"] = " ".join(http.oidc.scopes)
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items())


def _base_url(request: HTTPConnection, http: Http) -> str:
    """Where clients reach this server. The result is safe inside a quoted header value."""
    if http.public_url:
        public = urlsplit(http.public_url)
        scheme, host = public.scheme, public.netloc.rpartition("@")[2]
    else:
        scheme, host = request.scope["scheme"], request.headers.get("host", "")
    return f"{scheme}://{quote(host, safe=':[]')}{http.base_path}"


def _resource(mcp_url: str, audiences: list[str]) -> str:
    """The `resource` that clients request from the provider, which many providers then copy into `aud`.

    A client accepts only its own URL or a parent of that URL, so only an audience of that form is used.
    """
    covering = [audience for audience in audiences if f"{mcp_url}/".startswith(f"{audience.rstrip('/')}/")]
    return max(covering, key=len, default=mcp_url)
